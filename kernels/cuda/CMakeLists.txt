# kernels_cuda: the CUDA back end, or a cuda_device_open that says there is none.
add_library(cuda_sizes STATIC sizes.c) # which every build has
if(TWINROLL_CUDA)
  find_package(CUDAToolkit 12)
endif()
if(NOT TWINROLL_CUDA OR NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "Building without CUDA")
  add_library(kernels_cuda STATIC absent.c nccl_absent.c)
  target_link_libraries(kernels_cuda PUBLIC cuda_sizes)
  return()
endif()

if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8 AND CUDAToolkit_VERSION VERSION_LESS 13.3
   AND NOT warned_of_toolkit STREQUAL CUDAToolkit_VERSION)
  set(warned_of_toolkit ${CUDAToolkit_VERSION} CACHE INTERNAL "")
  message(WARNING "NVIDIA reports that toolkits from 12.8 until 13.2 Update 2 can miscompile nested "
                  "branches, and this is ${CUDAToolkit_VERSION}. Prefer 12.6 or 13.3, and run "
                  "`tools/gpu-check kernels` before you train: see docs/cuda.md.")
endif()

# Machine code also runs on the later minor versions of its architecture, as sm_80's does on sm_86
# and sm_89. For any other chip the driver compiles the PTX.
separate_arguments(architectures UNIX_COMMAND "$ENV{TWINROLL_CUDA_ARCHITECTURES}")
if(NOT architectures)
  set(architectures 80 90a)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND architectures 100 120)
  endif()
endif()
set(gencodes -gencode=arch=compute_80,code=compute_80)
foreach(architecture ${architectures})
  list(APPEND gencodes -gencode=arch=compute_${architecture},code=sm_${architecture})
endforeach()

# nvcc runs as a command, so that the programs which link this library remain plain C targets.
set(nvcc_flags -std=c++17 -O2 -I${PROJECT_SOURCE_DIR} ${gencodes}
    -Xcompiler=-Wall,-Wextra,-fPIC,-fno-exceptions)
if(TWINROLL_STRICT)
  list(APPEND nvcc_flags -Werror=all-warnings -Xptxas=-Werror -Xcompiler=-Werror)
  # Registers are budgeted for these. For Blackwell, or with a later ptxas, a word or two spill.
  if(architectures MATCHES "^(80;?|90a;?)+$" AND CUDAToolkit_VERSION VERSION_LESS 13.3)
    list(APPEND nvcc_flags -Xptxas=-warn-spills,-warn-lmem-usage)
  endif()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cu)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV NCCL_HOME
          PATH_SUFFIXES include DOC "The folder of nccl.h, or OFF to build without NCCL")
if(NCCL_INCLUDE_DIR)
  set(nccl.cu_flags -I${NCCL_INCLUDE_DIR})
else()
  message(STATUS "Building without NCCL: one GPU to a job")
  list(FILTER sources EXCLUDE REGEX "/nccl\\.cu$")
  set(stand_ins nccl_absent.c)
endif()

foreach(source ${sources})
  get_filename_component(name ${source} NAME)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} ${nvcc_flags} ${${name}_flags} -MD -MF ${object}.d
            -c ${source} -o ${object}
    DEPENDS ${source}
    DEPFILE ${object}.d
    COMMENT "Building CUDA object kernels/cuda/${name}.o"
    VERBATIM)
  list(APPEND objects ${object})
endforeach()

add_library(kernels_cuda STATIC ${objects} ${stand_ins} libraries.c)
set_target_properties(kernels_cuda PROPERTIES LINKER_LANGUAGE C)
target_link_libraries(kernels_cuda PUBLIC cuda_sizes PRIVATE CUDA::cudart_static stdc++ m ${CMAKE_DL_LIBS})
# This puts the toolkit on the run path, where library_open looks after LD_LIBRARY_PATH.
target_link_directories(kernels_cuda INTERFACE ${CUDAToolkit_LIBRARY_DIR})
