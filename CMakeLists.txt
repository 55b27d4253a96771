cmake_minimum_required(VERSION 3.25)
project(Fusewright VERSION 0.1.0 LANGUAGES C)

option(FW_BUILD_TESTS "Build the test suites" ${PROJECT_IS_TOP_LEVEL})
option(FW_WARNINGS_AS_ERRORS "Fail the build on a warning" OFF)
option(FW_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2") # Assertions stay on: a compiler that is wrong should stop.
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

include(cmake/Dependencies.cmake)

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
target_link_libraries(fw_settings INTERFACE m)
if(FW_SANITIZE)
  target_compile_options(fw_settings INTERFACE -g -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_link_options(fw_settings INTERFACE -fsanitize=address,undefined)
endif()

# An object library of every C file in the given folders.
function(fw_component name)
  list(TRANSFORM ARGN APPEND /*.c OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  add_library(${name} OBJECT ${sources})
  target_link_libraries(${name} PUBLIC fw_settings)
endfunction()

function(fw_shared_library name)
  add_library(${name} SHARED)
  target_link_libraries(${name} PRIVATE ${ARGN})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/include)
  target_link_options(${name} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
  set_target_properties(${name} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
endfunction()

fw_component(fw_base base)
fw_component(fw_runtime runtime runtime/cudnn)
fw_component(fw_compiler ir ir/* passes passes/* runtime/emulator runtime/emulator/* lower lower/* lower/ptx/*
  frontend frontend/cudnn_json)
target_link_libraries(fw_runtime PRIVATE fw::nvidia_headers)
target_link_libraries(fw_compiler PRIVATE fw::nvidia_headers fw::llvm PkgConfig::Jansson)
target_compile_definitions(fw_compiler PRIVATE FW_BUILD_PTXAS="${FW_PTXAS}" FW_BUILD_LIBDEVICE="${FW_LIBDEVICE}")
set(FW_COMPONENTS fw_base fw_runtime fw_compiler)

fw_shared_library(fusewright ${FW_COMPONENTS})

fw_component(fw_standalone runtime/standalone)
target_link_libraries(fw_standalone PRIVATE fw::nvidia_headers)
fw_shared_library(fusewright_rt fw_base fw_runtime fw_standalone)

# The command reaches the compiler through the public headers alone, and has its own copy of the file formats.
file(GLOB command_sources CONFIGURE_DEPENDS frontend/cli/*.c)
add_executable(fusewright_command ${command_sources} frontend/safetensors.c lower/json.c)
target_link_libraries(fusewright_command PRIVATE fw_base fusewright PkgConfig::Jansson)
set_target_properties(fusewright_command PROPERTIES OUTPUT_NAME fusewright)

if(FW_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
