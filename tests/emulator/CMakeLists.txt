# kernels_cuda_emulated: the shipped CUDA back end, compiled by the host compiler; see docs/cuda.md.
if(NOT TWINROLL_CUDA OR NOT CUDAToolkit_FOUND)
  return()
endif()

file(GLOB emulator_sources CONFIGURE_DEPENDS *.cpp)
if(NOT NCCL_INCLUDE_DIR)
  list(FILTER emulator_sources EXCLUDE REGEX "/nccl\\.cpp$")
endif()
add_library(cuda_emulator STATIC ${emulator_sources})
target_include_directories(cuda_emulator SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(cuda_emulator PRIVATE -O3)
target_link_options(cuda_emulator INTERFACE -fsanitize=alignment)

# Compiles the given sources of a target as kernels. A GPU faults on a misaligned vector access,
# and lets kernels view an array as vectors of another type.
function(twinroll_emulate target)
  target_sources(${target} PRIVATE ${ARGN})
  set(options -include tests/emulator/cuda_language.h -O1 -Wno-unknown-pragmas
              -fno-strict-aliasing -fsanitize=alignment -fno-sanitize-recover=alignment)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${options}")
  target_link_libraries(${target} PUBLIC cuda_emulator)
endfunction()

file(GLOB kernel_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cu)
add_library(kernels_cuda_emulated STATIC)
if(NCCL_INCLUDE_DIR)
  target_include_directories(cuda_emulator SYSTEM PUBLIC ${NCCL_INCLUDE_DIR})
  target_compile_definitions(cuda_emulator PRIVATE EMULATE_NCCL)
else()
  list(FILTER kernel_sources EXCLUDE REGEX "/nccl\\.cu$")
  target_sources(kernels_cuda_emulated PRIVATE ${PROJECT_SOURCE_DIR}/kernels/cuda/nccl_absent.c)
endif()
twinroll_emulate(kernels_cuda_emulated ${kernel_sources})
target_compile_definitions(kernels_cuda_emulated PRIVATE dlsym=emulated_dlsym dlerror=emulated_dlerror)
target_link_libraries(kernels_cuda_emulated PUBLIC cuda_sizes)

twinroll_test(test_emulator SOURCES checks/test_emulator.cpp LABELS cuda-emulated)
twinroll_emulate(test_emulator checks/test_emulator.cpp)

twinroll_test(test_emulated_layouts SOURCES checks/test_layouts.cpp LABELS cuda-emulated)
twinroll_emulate(test_emulated_layouts checks/test_layouts.cpp)

twinroll_test(test_emulated_runtime SOURCES checks/test_runtime.cpp LIBRARIES kernels_cuda_emulated
              LABELS cuda-emulated)
twinroll_emulate(test_emulated_runtime checks/test_runtime.cpp)

twinroll_test(test_emulated_graphs SOURCES checks/test_graphs.cpp LIBRARIES kernels_cuda_emulated
              LABELS cuda-emulated)
twinroll_emulate(test_emulated_graphs checks/test_graphs.cpp)

if(NCCL_INCLUDE_DIR)
  twinroll_test(test_emulated_nccl SOURCES checks/test_nccl.cpp LIBRARIES kernels_cuda_emulated
                LABELS cuda-emulated)
  twinroll_emulate(test_emulated_nccl checks/test_nccl.cpp)
endif()

add_subdirectory(planted)
