# A user's project. It fetches Fusewright from REPOSITORY if that is set, and else finds an installed copy.
cmake_minimum_required(VERSION 3.25)
project(Outside LANGUAGES C)
enable_testing()

# Settings that Fusewright's own sources must not depend on.
set(BUILD_SHARED_LIBS ON)
set(CMAKE_C_STANDARD 99)
set(CMAKE_UNITY_BUILD ON)

function(describe_settings out)
  get_directory_property(options COMPILE_OPTIONS)
  set(${out} "${options} ${CMAKE_BUILD_TYPE} ${CMAKE_C_FLAGS} ${CMAKE_C_FLAGS_RELEASE} ${BUILD_SHARED_LIBS}" PARENT_SCOPE)
endfunction()

describe_settings(before)
if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(Fusewright GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(Fusewright)
elseif(FW_RUNTIME_ONLY)
  find_package(Fusewright REQUIRED)
else()
  find_package(Fusewright ${WANTED_VERSION} REQUIRED COMPONENTS runtime compiler)
endif()
describe_settings(after)
if(NOT before STREQUAL after)
  message(FATAL_ERROR "Fusewright changed the settings from '${before}' to '${after}'")
endif()

add_executable(read_plan read_plan.c)
target_link_libraries(read_plan PRIVATE Fusewright::fusewright_rt)
target_compile_definitions(read_plan PRIVATE PROJECT_STANDARD=199901L)

fusewright_add_graph(scale GRAPH scale.fwg TARGETS sm_80 sm_90 OPTIONS --backend ptx)
add_executable(run_embedded run_embedded.c)
target_link_libraries(run_embedded PRIVATE scale)

if(NOT FW_RUNTIME_ONLY)
  add_executable(emulate_embedded run_embedded.c)
  target_link_libraries(emulate_embedded PRIVATE scale Fusewright::fusewright)

  add_executable(compile_and_run compile_and_run.c)
  target_link_libraries(compile_and_run PRIVATE Fusewright::fusewright)

  # The order in which the runtime would hide the emulator.
  add_executable(with_both_libraries compile_and_run.c)
  target_link_libraries(with_both_libraries PRIVATE Fusewright::fusewright_rt Fusewright::fusewright)

  add_custom_target(plan ALL
    Fusewright::command compile ${PROJECT_SOURCE_DIR}/scale.fwg --backend ptx --target sm_90 -o scale.fwp)
endif()
