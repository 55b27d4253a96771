# The driver and cuDNN are loaded at run time, so the build needs only their headers.
include(${CMAKE_CURRENT_LIST_DIR}/NvidiaFiles.cmake)
if(NOT FW_CUDA_INCLUDE OR NOT FW_CUDNN_INCLUDE)
  message(FATAL_ERROR "Not found: ${FW_MISSING_NVIDIA_PARTS}. The build needs the headers of CUDA 13 and of cuDNN 9.19 "
    "or a later 9. Set CUDA_HOME, or FW_CUDA_INCLUDE and FW_CUDNN_INCLUDE, or run scripts/install-dependencies to "
    "fetch them.")
endif()
add_library(fw::nvidia_headers INTERFACE IMPORTED)
target_include_directories(fw::nvidia_headers INTERFACE ${FW_CUDA_INCLUDE} ${FW_CUDNN_INCLUDE})
