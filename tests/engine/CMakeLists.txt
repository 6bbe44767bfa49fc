add_library(engine_rig STATIC rig.c)
target_link_libraries(engine_rig PUBLIC PkgConfig::CMOCKA commands)

foreach(name test_base test_sharing test_shared_prefix test_responses test_scheduler test_overlap test_step
             test_requests test_liveness test_health test_config test_distillation test_minibatches)
  twinroll_test(${name} SOURCES ${name}.c LIBRARIES engine_rig commands kernels_cuda)
endforeach()

twinroll_test(test_history SOURCES test_history.c LIBRARIES engine_rig commands kernels_cuda)
target_link_options(test_history PRIVATE LINKER:--wrap=chat_encode)
twinroll_test(test_replicas SOURCES test_replicas.c LIBRARIES engine_rig commands kernels_cuda)
target_link_options(test_replicas PRIVATE LINKER:--wrap=cluster_all_gather)

twinroll_test(test_training_cuda SOURCES test_training_cuda.c LIBRARIES engine_rig commands kernels_cuda
              LABELS cuda)
if(TARGET kernels_cuda_emulated)
  twinroll_test(test_training_emulated SOURCES test_training_cuda.c
                LIBRARIES engine_rig commands kernels_cuda_emulated LABELS cuda-emulated)
  twinroll_test(test_counts SOURCES test_counts.c LIBRARIES engine_rig commands kernels_cuda_emulated
                LABELS cuda-emulated)
  # The whole program, with device=cuda on the emulator.
  add_executable(twinroll_emulated ${PROJECT_SOURCE_DIR}/tools/twinroll/main.c)
  target_link_libraries(twinroll_emulated PRIVATE commands kernels_cuda_emulated)
endif()

# The programs that tests/python/test_update.py drives.
add_executable(update_probe update_probe.c)
target_link_libraries(update_probe PRIVATE commands kernels_cuda)

if(TARGET kernels_cuda_emulated)
  add_executable(update_probe_emulated update_probe.c)
  target_link_libraries(update_probe_emulated PRIVATE commands kernels_cuda_emulated)
endif()
