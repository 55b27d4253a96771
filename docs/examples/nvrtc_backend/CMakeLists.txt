# A backend for pointwise graphs, built against an installed Fusewright.
cmake_minimum_required(VERSION 3.25)
project(NvrtcBackend LANGUAGES C)

find_package(Fusewright REQUIRED COMPONENTS compiler)
set(toolkits $ENV{CUDA_HOME} /usr/local/cuda)
find_path(NVRTC_INCLUDE nvrtc.h PATHS ${toolkits} PATH_SUFFIXES include REQUIRED)
find_library(NVRTC_LIBRARY NAMES nvrtc libnvrtc.so.13 PATHS ${toolkits} PATH_SUFFIXES lib64 lib REQUIRED)

add_library(nvrtc_backend MODULE backend.c source.c)
target_include_directories(nvrtc_backend PRIVATE ${NVRTC_INCLUDE})
target_link_libraries(nvrtc_backend PRIVATE Fusewright::fusewright ${NVRTC_LIBRARY} m)
set_target_properties(nvrtc_backend PROPERTIES PREFIX "")
