# Finds the files of NVIDIA's that the build needs: in $CUDA_HOME if that is set, else in the usual places, and then
# among those that scripts/install-dependencies fetches. Releases that are too old are passed over.
#
# Sets FW_CUDA_INCLUDE, FW_PTXAS, FW_LIBDEVICE, FW_CUDNN_INCLUDE, FW_NVRTC and FW_NVRTC_INCLUDE, unless they are set,
# and lists what is lacking in FW_MISSING_NVIDIA_PARTS. Run as a script, it prints that list.
cmake_minimum_required(VERSION 3.25)

function(fw_read_macro header macro out)
  file(STRINGS ${header} definition REGEX "^#define ${macro} +[0-9]+" LIMIT_COUNT 1)
  string(REGEX MATCH "[0-9]+" value "${definition}")
  set(${out} "${value}" PARENT_SCOPE)
endfunction()

function(fw_accept_cuda accepted folder)
  fw_read_macro(${folder}/cuda.h CUDA_VERSION version)
  if(NOT version GREATER_EQUAL 13000)
    set(${accepted} FALSE PARENT_SCOPE)
  endif()
endfunction()

function(fw_accept_cudnn accepted folder)
  fw_read_macro(${folder}/cudnn_version.h CUDNN_MAJOR major)
  fw_read_macro(${folder}/cudnn_version.h CUDNN_MINOR minor)
  if(NOT major EQUAL 9 OR minor LESS 19)
    set(${accepted} FALSE PARENT_SCOPE)
  endif()
endfunction()

block(PROPAGATE FW_CUDA_INCLUDE FW_PTXAS FW_LIBDEVICE FW_CUDNN_INCLUDE FW_NVRTC FW_NVRTC_INCLUDE
    FW_MISSING_NVIDIA_PARTS)
  cmake_path(SET fetched NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../.deps/nvidia)
  if(SKBUILD) # pip has fetched them, into one of the folders that it lists
    find_path(FW_PIP_NVIDIA cu13/include/cuda.h PATHS ${CMAKE_PREFIX_PATH} PATH_SUFFIXES nvidia NO_DEFAULT_PATH)
    set(fetched ${FW_PIP_NVIDIA})
  endif()
  set(roots /usr/local/cuda /opt/cuda /usr)
  if(NOT "$ENV{CUDA_HOME}" STREQUAL "")
    set(roots $ENV{CUDA_HOME})
  endif()
  set(only_there NO_DEFAULT_PATH NO_CACHE)

  find_path(FW_CUDA_INCLUDE cuda.h PATHS ${roots} ${fetched}/cu13 PATH_SUFFIXES include
    VALIDATOR fw_accept_cuda ${only_there})
  # The assembler and libdevice come from the release that the headers are of.
  cmake_path(SET toolkit NORMALIZE ${FW_CUDA_INCLUDE}/..)
  find_program(FW_PTXAS ptxas PATHS ${toolkit} ${fetched}/cu13 PATH_SUFFIXES bin ${only_there})
  find_file(FW_LIBDEVICE libdevice.10.bc PATHS ${toolkit} ${fetched}/cu13 PATH_SUFFIXES nvvm/libdevice ${only_there})
  find_path(FW_CUDNN_INCLUDE cudnn_version.h PATHS ${roots} ${fetched}/cudnn_jit PATH_SUFFIXES include
    VALIDATOR fw_accept_cudnn ${only_there})
  find_file(FW_NVRTC libnvrtc.so.13 PATHS ${toolkit} ${fetched}/cu13 PATH_SUFFIXES lib64 lib lib/x86_64-linux-gnu
    ${only_there})
  find_path(FW_NVRTC_INCLUDE nvrtc.h PATHS ${toolkit} ${fetched}/cu13 PATH_SUFFIXES include ${only_there})

  set(FW_MISSING_NVIDIA_PARTS "")
  if(NOT FW_CUDA_INCLUDE OR NOT FW_PTXAS OR NOT FW_LIBDEVICE)
    list(APPEND FW_MISSING_NVIDIA_PARTS cuda)
  endif()
  if(NOT FW_CUDNN_INCLUDE)
    list(APPEND FW_MISSING_NVIDIA_PARTS cudnn)
  endif()
  if(NOT FW_NVRTC OR NOT FW_NVRTC_INCLUDE)
    list(APPEND FW_MISSING_NVIDIA_PARTS nvrtc)
  endif()
endblock()

if(CMAKE_SCRIPT_MODE_FILE)
  execute_process(COMMAND ${CMAKE_COMMAND} -E echo ${FW_MISSING_NVIDIA_PARTS})
endif()
