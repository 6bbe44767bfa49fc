# kernels_cuda: the CUDA back end, or a cuda_device_open that says there is none.
if(TWINROLL_CUDA)
  find_package(CUDAToolkit 12)
endif()
if(NOT TWINROLL_CUDA OR NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "Building without CUDA")
  add_library(kernels_cuda STATIC absent.c nccl_absent.c)
  return()
endif()

# nvcc runs as a command, so that the programs which link this library remain plain C targets.
set(nvcc_flags
    -std=c++17 -O2 -I${PROJECT_SOURCE_DIR}
    -gencode=arch=compute_80,code=sm_80
    -gencode=arch=compute_90a,code=sm_90a
    -gencode=arch=compute_80,code=compute_80 # PTX, which the driver compiles for later chips
    -Xptxas=-warn-spills,-warn-lmem-usage
    -Xcompiler=-Wall,-Wextra,-fPIC,-fno-exceptions)
if(TWINROLL_STRICT)
  list(APPEND nvcc_flags -Werror=all-warnings -Xptxas=-Werror -Xcompiler=-Werror)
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

add_library(kernels_cuda STATIC ${objects} ${stand_ins})
set_target_properties(kernels_cuda PROPERTIES LINKER_LANGUAGE C)
target_link_libraries(kernels_cuda PRIVATE CUDA::cudart_static stdc++ m ${CMAKE_DL_LIBS})
# This puts the toolkit on the build tree's run path, where dlopen looks for cuBLAS and NCCL.
target_link_directories(kernels_cuda INTERFACE ${CUDAToolkit_LIBRARY_DIR})
