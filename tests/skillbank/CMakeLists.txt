add_library(skillbank_fixture STATIC fixture.c)
target_link_libraries(skillbank_fixture PUBLIC skillbank kernels_cpu PkgConfig::CMOCKA)

foreach(part vectors retrieval int8_index learning reflection bank_file report)
  twinroll_test(test_skillbank_${part} SOURCES test_${part}.c LIBRARIES skillbank_fixture)
endforeach()
twinroll_test(test_skillbank_contrast SOURCES test_contrast.c LIBRARIES skillbank_fixture envs)
twinroll_test(test_skillbank_self SOURCES test_self.c LIBRARIES skillbank_fixture)
twinroll_test(test_skillbank_api SOURCES test_api.c LIBRARIES skillbank_fixture)
