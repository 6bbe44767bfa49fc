pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# twinroll_test(NAME SOURCES ... LIBRARIES ... [LABELS ...]): a cmocka program. Status 77 is a skip.
function(twinroll_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES;LABELS" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE PkgConfig::CMOCKA ${ARG_LIBRARIES})
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 LABELS "${ARG_LABELS}")
endfunction()

# The emulator is C++, which must be enabled above every folder that links to it.
if(TWINROLL_CUDA)
  find_package(CUDAToolkit QUIET)
  if(CUDAToolkit_FOUND)
    enable_language(CXX)
    set(CMAKE_CXX_STANDARD 17)
    set(CMAKE_CXX_EXTENSIONS OFF) # else CMake omits -std, and clang-tidy assumes an older one
    set(CMAKE_CXX_FLAGS_RELEASE ${CMAKE_C_FLAGS_RELEASE})
  endif()
endif()

add_subdirectory(emulator)
add_subdirectory(kernels)
add_subdirectory(text)
add_subdirectory(engine)
add_subdirectory(counting)
add_subdirectory(skillbank)
add_subdirectory(envs)
add_subdirectory(alfworld)
add_subdirectory(search)
add_subdirectory(fuzz)
