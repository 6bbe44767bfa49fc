if(TARGET kernels_cuda_emulated)
  add_executable(count_step count_step.c meter.cpp)
  target_link_libraries(count_step PRIVATE commands kernels_cuda_emulated)
  add_executable(count_scaling count_scaling.c recorded_env.c meter.cpp)
  target_link_libraries(count_scaling PRIVATE commands kernels_cuda_emulated)
  target_link_options(count_scaling PRIVATE
                      LINKER:--wrap=cluster_all_gather,--wrap=cluster_all_reduce_counts,--wrap=advantages_assign)
endif()
