# What libfusewright needs beyond the runtime. It looks for ptxas and libdevice again at run time.
find_package(PkgConfig REQUIRED)
pkg_check_modules(FW_JANSSON REQUIRED IMPORTED_TARGET jansson)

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

if(SKBUILD) # from the installed library to the packages that its own depends on
  set(FW_PTXAS ../../../nvidia/cu13/bin/ptxas)
  set(FW_LIBDEVICE ../../../nvidia/cu13/nvvm/libdevice/libdevice.10.bc)
  set(FW_NVRTC ../../../nvidia/cu13/lib/libnvrtc.so.13)
elseif(NOT FW_PTXAS OR NOT FW_LIBDEVICE)
  message(FATAL_ERROR "The compiler needs CUDA 13's ptxas and libdevice. Set CUDA_HOME, or run "
    "scripts/install-dependencies to fetch them. FW_RUNTIME_ONLY builds the runtime without them.")
endif()
