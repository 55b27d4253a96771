# find_package(Fusewright [COMPONENTS runtime compiler]) defines the targets of what is installed:
#   runtime   Fusewright::fusewright_rt
#   compiler  Fusewright::fusewright and Fusewright::command
include("${CMAKE_CURRENT_LIST_DIR}/FusewrightAddGraph.cmake")

foreach(_fusewright_component IN ITEMS runtime compiler)
  set(Fusewright_${_fusewright_component}_FOUND FALSE)
  if(EXISTS "${CMAKE_CURRENT_LIST_DIR}/${_fusewright_component}Targets.cmake")
    include("${CMAKE_CURRENT_LIST_DIR}/${_fusewright_component}Targets.cmake")
    set(Fusewright_${_fusewright_component}_FOUND TRUE)
  endif()
endforeach()

foreach(_fusewright_component IN LISTS Fusewright_FIND_COMPONENTS)
  if(Fusewright_FIND_REQUIRED_${_fusewright_component} AND NOT Fusewright_${_fusewright_component}_FOUND)
    set(Fusewright_FOUND FALSE)
    set(Fusewright_NOT_FOUND_MESSAGE "The component ${_fusewright_component} is not installed.")
  endif()
endforeach()
unset(_fusewright_component)
