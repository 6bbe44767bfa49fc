add_executable(mock_worker mock_worker.c)
target_link_libraries(mock_worker PRIVATE base)

add_library(mock_pool STATIC mock_pool.c)
target_link_libraries(mock_pool PUBLIC envs PkgConfig::CMOCKA)
target_compile_definitions(mock_pool PRIVATE MOCK_WORKER="$<TARGET_FILE:mock_worker>")
add_dependencies(mock_pool mock_worker)

twinroll_test(test_worker_pool SOURCES test_worker_pool.c LIBRARIES mock_pool)
twinroll_test(test_worker_faults SOURCES test_worker_faults.c LIBRARIES mock_pool)
