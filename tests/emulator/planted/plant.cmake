# Plants FAULT in COPIES of the kernels under ROOT and rebuilds in BUILD. Succeeds only if the
# fault's cases pass on the shipped kernels and fail on the altered ones.
cmake_minimum_required(VERSION 3.22)

function(write_copies file unit right wrong)
  file(READ ${ROOT}/kernels/cuda/${unit} text)
  file(WRITE ${COPIES}/kernels/cuda/${unit} "${text}")

  file(READ ${ROOT}/kernels/cuda/${file} text)
  string(REPLACE "${right}" "${wrong}" text "${text}")
  file(WRITE ${COPIES}/kernels/cuda/${file} "${text}")
endfunction()

function(fault name suite file unit cases right wrong)
  # For every fault, so that the quick suite notices a long test's outdated quotation.
  file(READ ${ROOT}/kernels/cuda/${file} text)
  string(FIND "${text}" "${right}" first)
  string(FIND "${text}" "${right}" last REVERSE)
  if(first EQUAL -1 OR NOT first EQUAL last)
    message(FATAL_ERROR "${file} must hold this exactly once; update faults.cmake: ${right}")
  endif()
  if(NOT name STREQUAL FAULT)
    return()
  endif()
  file(REMOVE_RECURSE ${COPIES}/kernels)
  write_copies(${file} ${unit} "${right}" "${wrong}")
  execute_process(COMMAND ${CMAKE_COMMAND} --build ${BUILD}
                          --target planted_${name} test_kernels_emulated
                  COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND ${BUILD}/test_kernels_emulated ${cases} COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND ${COPIES}/planted_${name} ${cases}
                  RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
  message("With ${name} planted:\n${output}")
  if(NOT status EQUAL 0 AND output MATCHES "\\[  FAILED  \\]|CUDA emulator: ")
    set(caught ON PARENT_SCOPE)
  endif()
endfunction()

include(${CMAKE_CURRENT_LIST_DIR}/faults.cmake)
if(NOT caught)
  message(FATAL_ERROR "The cases did not catch ${FAULT}")
endif()
