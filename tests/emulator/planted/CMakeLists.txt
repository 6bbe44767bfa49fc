# A test for each of faults.cmake, which shows that the emulated cases can fail. Only the test builds
# its program: one altered object, and the shipped library for everything else.
function(fault name suite file unit cases)
  set(program planted_${name})
  set(copies ${CMAKE_CURRENT_BINARY_DIR}/${name})
  set_source_files_properties(${copies}/kernels/cuda/${unit} PROPERTIES GENERATED ON)
  add_executable(${program} EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tests/kernels/test_kernels_cuda.c)
  twinroll_emulate(${program} ${copies}/kernels/cuda/${unit})
  target_include_directories(${program} BEFORE PRIVATE ${copies})
  target_compile_definitions(${program} PRIVATE CUDA_SCOPE=ON_EMULATOR)
  target_link_libraries(${program} PRIVATE kernel_cases kernels_cuda_emulated)
  set_target_properties(${program} PROPERTIES EXPORT_COMPILE_COMMANDS OFF
                                              RUNTIME_OUTPUT_DIRECTORY ${copies})

  add_test(NAME ${program}
           COMMAND ${CMAKE_COMMAND} -DFAULT=${name} -DROOT=${PROJECT_SOURCE_DIR}
                   -DBUILD=${PROJECT_BINARY_DIR} -DCOPIES=${copies}
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/plant.cmake)
  set_tests_properties(${program} PROPERTIES LABELS "cuda-emulated;${suite}" RESOURCE_LOCK build)
endfunction()

include(faults.cmake)
