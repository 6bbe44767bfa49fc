add_library(scratch STATIC scratch.c)
target_link_libraries(scratch PUBLIC base PkgConfig::CMOCKA)

twinroll_test(test_json_lines SOURCES test_json_lines.c LIBRARIES scratch)
twinroll_test(test_http SOURCES test_http.c mock_server.c LIBRARIES scratch)
twinroll_test(test_search_episodes SOURCES test_search_episodes.c mock_server.c LIBRARIES scratch envs)
twinroll_test(test_action_kinds SOURCES test_action_kinds.c LIBRARIES engine_rig commands kernels_cuda)

add_executable(answer_probe answer_probe.c)
target_link_libraries(answer_probe PRIVATE envs)
