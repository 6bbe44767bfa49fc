file(GLOB targets CONFIGURE_DEPENDS targets/*.c)
add_library(fuzz_targets STATIC input.c mutate.c sandbox.c target.c ${targets})
target_link_libraries(fuzz_targets PUBLIC commands)

twinroll_test(test_fuzz SOURCES test_fuzz.c LIBRARIES fuzz_targets kernels_cuda)

# Only tools/fuzz builds this, as it takes clang, and flags of its own on every layer.
add_executable(libfuzzer EXCLUDE_FROM_ALL libfuzzer.c)
target_link_libraries(libfuzzer PRIVATE fuzz_targets kernels_cuda)
target_link_options(libfuzzer PRIVATE -fsanitize=fuzzer)

# The harnesses run only the portable kernels, whose branches are no guide to a parser's. With every
# check in them, clang takes minutes over the others.
if(CMAKE_C_FLAGS MATCHES fuzzer-no-link)
  target_compile_options(kernels_cpu_portable PRIVATE -fno-sanitize=fuzzer-no-link -Wno-pass-failed)
  foreach(isa avx2 avx512 avx512_bf16 neon)
    if(TARGET kernels_cpu_${isa})
      target_compile_options(kernels_cpu_${isa} PRIVATE -fno-sanitize=all -O0)
    endif()
  endforeach()
endif()
