# What the build needs from outside. The driver, cuDNN and ptxas are found again at run time; only headers count here.
find_package(PkgConfig REQUIRED)
pkg_check_modules(Jansson REQUIRED IMPORTED_TARGET jansson)

function(fw_accept_llvm accepted llvm_config)
  execute_process(COMMAND ${llvm_config} --version OUTPUT_VARIABLE version)
  if(NOT version MATCHES "^22\\.")
    set(${accepted} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_program(FW_LLVM_CONFIG NAMES llvm-config-22 llvm-config VALIDATOR fw_accept_llvm REQUIRED)
execute_process(COMMAND ${FW_LLVM_CONFIG} --includedir OUTPUT_VARIABLE llvm_includes OUTPUT_STRIP_TRAILING_WHITESPACE)
execute_process(COMMAND ${FW_LLVM_CONFIG} --link-static --libfiles nvptx passes irreader bitreader bitwriter linker
  OUTPUT_VARIABLE llvm_archives OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
separate_arguments(llvm_archives)
add_library(fw::llvm INTERFACE IMPORTED)
target_include_directories(fw::llvm INTERFACE ${llvm_includes})
target_link_libraries(fw::llvm INTERFACE ${llvm_archives} stdc++ z zstd)

include(${CMAKE_CURRENT_LIST_DIR}/NvidiaFiles.cmake)
if(FW_MISSING_NVIDIA_PARTS)
  message(FATAL_ERROR "Not found: ${FW_MISSING_NVIDIA_PARTS}. The build needs CUDA 13's headers, ptxas and libdevice, "
    "and the headers of cuDNN 9.19 or a later 9. Set CUDA_HOME, or run scripts/install-dependencies to fetch them.")
endif()
add_library(fw::nvidia_headers INTERFACE IMPORTED)
target_include_directories(fw::nvidia_headers INTERFACE ${FW_CUDA_INCLUDE} ${FW_CUDNN_INCLUDE})
