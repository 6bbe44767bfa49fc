file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/test_[a-z_]+\\.c$")
add_library(kernel_cases STATIC ${sources})
target_link_libraries(kernel_cases PUBLIC PkgConfig::CMOCKA m PRIVATE rollout)

twinroll_test(test_kernels_cpu SOURCES test_kernels_cpu.c LIBRARIES kernel_cases kernels_cpu)
# The cases run on more threads than there may be cores.
set_tests_properties(test_kernels_cpu PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)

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

if(NOT TARGET kernels_cuda_emulated OR NOT NCCL_INCLUDE_DIR)
  add_test(NAME test_nccl_emulated COMMAND sh -c "echo 'Skipped: built without NCCL'; exit 77")
  set_tests_properties(test_nccl_emulated PROPERTIES SKIP_RETURN_CODE 77 LABELS cuda-emulated)
  return()
endif()

twinroll_test(test_nccl_cuda SOURCES test_nccl.c LIBRARIES kernels_cuda Threads::Threads m
              LABELS cuda)
target_compile_definitions(test_nccl_cuda PRIVATE EMULATED=0)
twinroll_test(test_nccl_emulated SOURCES test_nccl.c
              LIBRARIES kernels_cuda_emulated Threads::Threads m LABELS cuda-emulated)
target_compile_definitions(test_nccl_emulated PRIVATE EMULATED=1)
set_tests_properties(test_nccl_emulated PROPERTIES ENVIRONMENT TWINROLL_EMULATOR_GPUS=3
                     ENVIRONMENT_MODIFICATION CUDA_VISIBLE_DEVICES=unset:)
