add_library(kernels_cpu STATIC advantages.c ceilings.c device.c memory.c)
target_link_libraries(kernels_cpu PUBLIC OpenMP::OpenMP_C m)

# Compiles a folder for one instruction set, with the given flags.
function(twinroll_cpu_isa folder isa)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
  add_library(kernels_cpu_${isa} OBJECT ${sources})
  # A loop that takes square roots is vectorised only if they need not set errno.
  target_compile_options(kernels_cpu_${isa} PRIVATE -fno-math-errno ${ARGN})
  target_link_libraries(kernels_cpu_${isa} PRIVATE OpenMP::OpenMP_C)
  target_sources(kernels_cpu PRIVATE $<TARGET_OBJECTS:kernels_cpu_${isa}>)
endfunction()

twinroll_cpu_isa(vector portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  twinroll_cpu_isa(vector avx2 -DISA_AVX2 -mavx2 -mfma)
  twinroll_cpu_isa(vector avx512 -DISA_AVX512 -mavx512f -mavx512dq -mfma)
  twinroll_cpu_isa(bf16 avx512_bf16 -DISA_AVX512 -mavx512f -mavx512dq -mfma -mavx512bw -mavx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  twinroll_cpu_isa(vector neon -DISA_NEON)
endif()
