# The program that tests/python/test_alfworld*.py drive, for what `twinroll play` does not show.
add_executable(alfworld_probe alfworld_probe.c)
target_link_libraries(alfworld_probe PRIVATE commands kernels_cuda)
