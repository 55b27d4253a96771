# fusewright_add_graph(NAME GRAPH file TARGETS sm_90... [OPTIONS option...] [DEPENDS file...])
#
# Compiles a graph at build time into the static library NAME, which has the header NAME.h and needs only
# libfusewright_rt. OPTIONS go to `fusewright compile`, and DEPENDS are the other files that it reads. Paths are relative
# to the current source folder. FUSEWRIGHT_COMMAND, if set, takes the place of Fusewright::command.
function(fusewright_add_graph name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "GRAPH" "TARGETS;OPTIONS;DEPENDS")
  if(NOT arg_GRAPH OR NOT arg_TARGETS OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "Usage: fusewright_add_graph(NAME GRAPH file TARGETS sm_90... [OPTIONS ...] [DEPENDS ...])")
  endif()
  if(NOT CMAKE_C_COMPILER_LOADED)
    message(FATAL_ERROR "fusewright_add_graph makes C, so add C to the project's languages.")
  endif()
  if(FUSEWRIGHT_COMMAND)
    set(command "${FUSEWRIGHT_COMMAND}")
  elseif(TARGET Fusewright::command)
    set(command Fusewright::command)
  else()
    message(FATAL_ERROR "fusewright_add_graph has only the runtime. Set FUSEWRIGHT_COMMAND to the command's path.")
  endif()

  set(inputs "")
  foreach(file IN LISTS arg_GRAPH arg_DEPENDS)
    get_filename_component(file "${file}" ABSOLUTE)
    list(APPEND inputs "${file}")
  endforeach()
  string(REPLACE ";" "," targets "${arg_TARGETS}")
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/fusewright_graphs/${name}")
  add_custom_command(OUTPUT "${folder}/${name}.c" "${folder}/${name}.h"
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${folder}"
    COMMAND "${command}" compile "${arg_GRAPH}" --target ${targets} ${arg_OPTIONS} --emit c -o "${folder}/${name}.c"
    DEPENDS "${command}" ${inputs}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Compiling the graph ${arg_GRAPH} for ${targets}"
    VERBATIM)

  add_library(${name} STATIC "${folder}/${name}.c" "${folder}/${name}.h")
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${name} PUBLIC "$<BUILD_INTERFACE:${folder}>")
  target_link_libraries(${name} PUBLIC Fusewright::fusewright_rt)
endfunction()
