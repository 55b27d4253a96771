cmake_minimum_required(VERSION 3.25)
project(SideBySide LANGUAGES C)

find_package(Fusewright REQUIRED COMPONENTS compiler)
add_library(side_by_side MODULE side_by_side.c)
target_link_libraries(side_by_side PRIVATE Fusewright::fusewright)
set_target_properties(side_by_side PROPERTIES PREFIX "")
