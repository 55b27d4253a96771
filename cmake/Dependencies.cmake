# What the build needs from outside. The driver, cuDNN and ptxas are found again at run time; only headers count here.
find_package(PkgConfig REQUIRED)
pkg_check_modules(Jansson REQUIRED IMPORTED_TARGET jansson)

find_program(FW_LLVM_CONFIG llvm-config-22 REQUIRED)
execute_process(COMMAND ${FW_LLVM_CONFIG} --includedir OUTPUT_VARIABLE llvm_includes OUTPUT_STRIP_TRAILING_WHITESPACE)
execute_process(COMMAND ${FW_LLVM_CONFIG} --link-static --libfiles nvptx passes irreader bitreader linker
  OUTPUT_VARIABLE llvm_archives OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
separate_arguments(llvm_archives)
add_library(fw::llvm INTERFACE IMPORTED)
target_include_directories(fw::llvm INTERFACE ${llvm_includes})
target_link_libraries(fw::llvm INTERFACE ${llvm_archives} stdc++ z zstd)

set(toolkit_roots $ENV{CUDA_HOME} /usr/local/cuda)
find_path(FW_CUDA_INCLUDE cuda.h HINTS ${toolkit_roots} PATH_SUFFIXES include REQUIRED)
find_path(FW_CUDNN_INCLUDE cudnn_graph.h HINTS ${toolkit_roots} PATH_SUFFIXES include REQUIRED)
find_program(FW_PTXAS ptxas HINTS ${toolkit_roots} PATH_SUFFIXES bin REQUIRED)
find_file(FW_LIBDEVICE libdevice.10.bc HINTS ${toolkit_roots} PATH_SUFFIXES nvvm/libdevice REQUIRED)
add_library(fw::nvidia_headers INTERFACE IMPORTED)
target_include_directories(fw::nvidia_headers INTERFACE ${FW_CUDA_INCLUDE} ${FW_CUDNN_INCLUDE})
