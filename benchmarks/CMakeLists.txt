add_library(random_model STATIC random_model.c)
target_link_libraries(random_model PUBLIC model)

add_executable(throughput throughput.c)
target_link_libraries(throughput PRIVATE random_model commands kernels_cuda)

add_executable(alfworld_speed alfworld_speed.c)
target_link_libraries(alfworld_speed PRIVATE envs)
