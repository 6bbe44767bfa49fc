# The programs that tests/python/test_update.py drives.
add_executable(update_probe update_probe.c)
target_link_libraries(update_probe PRIVATE commands kernels_cuda)

if(TARGET kernels_cuda_emulated)
  add_executable(update_probe_emulated update_probe.c)
  target_link_libraries(update_probe_emulated PRIVATE commands kernels_cuda_emulated)
endif()
