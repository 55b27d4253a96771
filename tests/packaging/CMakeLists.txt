# The tests build project/ as a user would. What needs no generated header is compiled here too, for the linter.
add_library(outside_project OBJECT project/compile_and_run.c project/read_plan.c)
target_link_libraries(outside_project PRIVATE fw_settings)
set(examples ${PROJECT_SOURCE_DIR}/docs/examples)
target_sources(outside_project PRIVATE ${examples}/side_by_side/side_by_side.c)
if(FW_NVRTC AND FW_NVRTC_INCLUDE)
  target_sources(outside_project PRIVATE ${examples}/nvrtc_backend/backend.c ${examples}/nvrtc_backend/source.c)
  target_include_directories(outside_project SYSTEM PRIVATE ${FW_NVRTC_INCLUDE})
endif()

function(fw_packaging_test name)
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "CC=${CMAKE_C_COMPILER};CMAKE_GENERATOR=${CMAKE_GENERATOR}")
endfunction()

# A program could use sanitized libraries only if it were sanitized too.
if(FW_INSTALL_RULES AND NOT FW_SANITIZE)
  fw_packaging_test(installed ${PROJECT_BINARY_DIR} ${PROJECT_VERSION}
    ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_DOCDIR})
  fw_packaging_test(fetched $<TARGET_FILE:fusewright_command> -DFW_RUNTIME_ONLY=ON -DCMAKE_BUILD_TYPE=Debug
    -DFW_CUDA_INCLUDE=${FW_CUDA_INCLUDE} -DFW_CUDNN_INCLUDE=${FW_CUDNN_INCLUDE}
    -DFUSEWRIGHT_COMMAND=$<TARGET_FILE:fusewright_command> -DCMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON)
  if(FW_NVRTC AND FW_NVRTC_INCLUDE)
    fw_packaging_test(plugins ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}
      -DNVRTC_INCLUDE=${FW_NVRTC_INCLUDE} -DNVRTC_LIBRARY=${FW_NVRTC})
  endif()
endif()
