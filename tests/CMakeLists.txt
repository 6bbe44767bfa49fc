pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# twinroll_test(NAME SOURCES ... LIBRARIES ... [LABELS ...]): a cmocka program. Status 77 is a skip.
function(twinroll_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES;LABELS" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE PkgConfig::CMOCKA ${ARG_LIBRARIES})
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 LABELS "${ARG_LABELS}")
endfunction()

add_subdirectory(emulator)
add_subdirectory(kernels)
add_subdirectory(text)
add_subdirectory(engine)
add_subdirectory(skillbank)
add_subdirectory(envs)
