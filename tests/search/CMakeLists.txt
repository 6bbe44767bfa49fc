add_library(scratch STATIC scratch.c)
target_link_libraries(scratch PUBLIC base PkgConfig::CMOCKA)

twinroll_test(test_json_lines SOURCES test_json_lines.c LIBRARIES scratch)
