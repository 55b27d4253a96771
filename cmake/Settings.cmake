# How Fusewright's own sources are compiled. Variables are set for this folder only, so a parent project keeps its own.
if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
else()
  # A parent that names no build type still wants a quick compiler, and its -ffast-math would change the conversions.
  add_compile_options($<$<CONFIG:>:-O2> -fno-fast-math)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2") # Assertions stay on: a compiler that is wrong should stop.
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_UNITY_BUILD OFF) # Files reuse the names of static functions.
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

add_library(fw_settings INTERFACE)
target_include_directories(fw_settings INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(fw_settings INTERFACE _GNU_SOURCE FW_VERSION="${PROJECT_VERSION}")
# GCC's -Wclobbered fires on guarded calls, which set their results only after their last allocation.
target_compile_options(fw_settings INTERFACE $<$<C_COMPILER_ID:GNU>:-Wno-clobbered>
  -Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wformat=2
  -Wno-missing-field-initializers -ffp-contract=off -ffunction-sections -fdata-sections
  -ffile-prefix-map=${PROJECT_SOURCE_DIR}/= $<$<BOOL:${FW_WARNINGS_AS_ERRORS}>:-Werror>)
# The disk cache tells builds of the compiler apart by their build ID.
target_link_options(fw_settings INTERFACE LINKER:--gc-sections LINKER:--build-id)
add_library(fw_sanitizer_options OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_LIST_DIR}/sanitizer_options.c)
if(FW_SANITIZE)
  # Instrumented code compiles twice as fast with these, and reports still have their lines.
  target_compile_options(fw_settings INTERFACE "$<IF:$<CONFIG:Release>,-O1;-g1,-g>"
    -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_link_options(fw_settings INTERFACE -fsanitize=address,undefined)
  target_sources(fw_settings INTERFACE
    $<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:$<TARGET_OBJECTS:fw_sanitizer_options>>)
endif()
