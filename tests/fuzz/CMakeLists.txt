# The libFuzzer program, which scripts/fuzz builds. The suite `fuzz_inputs` runs the same readers without it.
if(CMAKE_C_COMPILER_ID STREQUAL Clang)
  file(GLOB fuzz_sources CONFIGURE_DEPENDS *.c)
  list(FILTER fuzz_sources EXCLUDE REGEX "_test\\.c$")
  add_executable(fusewright_fuzz EXCLUDE_FROM_ALL ${fuzz_sources})
  target_link_libraries(fusewright_fuzz PRIVATE ${FW_COMPONENTS} fw::nvidia_headers PkgConfig::FW_JANSSON m)
  target_link_options(fusewright_fuzz PRIVATE -fsanitize=fuzzer)
endif()
