file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/test_kernels_[a-z]+\\.c$")
add_library(kernel_cases STATIC ${sources})
target_link_libraries(kernel_cases PUBLIC PkgConfig::CMOCKA m)

if(TARGET kernels_cpu)
  twinroll_test(test_kernels_cpu SOURCES test_kernels_cpu.c LIBRARIES kernel_cases kernels_cpu)
  # The cases run on more threads than there may be cores.
  set_tests_properties(test_kernels_cpu PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
endif()

# The cases on a build of the CUDA back end, or a test that skips if there is no such build.
function(cuda_kernel_test name library scope label)
  if(TARGET ${library})
    twinroll_test(${name} SOURCES test_kernels_cuda.c LIBRARIES kernel_cases ${library}
                  LABELS ${label})
    target_compile_definitions(${name} PRIVATE CUDA_SCOPE=${scope})
  else()
    add_test(NAME ${name} COMMAND sh -c "echo 'Skipped: built without the CUDA toolkit'; exit 77")
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 LABELS ${label})
  endif()
endfunction()

cuda_kernel_test(test_kernels_emulated kernels_cuda_emulated ON_EMULATOR cuda-emulated)
cuda_kernel_test(test_kernels_cuda kernels_cuda ON_GPU cuda)
