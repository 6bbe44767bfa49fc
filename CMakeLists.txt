cmake_minimum_required(VERSION 3.22)
project(twinroll VERSION 0.2.0 LANGUAGES C)

option(TWINROLL_CUDA "Build the CUDA back end if the toolkit is installed" ON)
option(TWINROLL_TESTS "Build the tests" ON)
# tools/test turns this on. It is off for users, whose compiler may have warnings that ours lacks.
option(TWINROLL_STRICT "Fail on a warning, and on a spill in a CUDA kernel" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1") # assertions stay on
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Products are fused only where the code says so, or a row's bits would depend on the loop it is in.
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-ffp-contract=off>")
if(TWINROLL_STRICT)
  add_compile_options(-Werror)
endif()
add_compile_definitions(_GNU_SOURCE TWINROLL_VERSION="${PROJECT_VERSION}")
include_directories(${PROJECT_SOURCE_DIR})

find_package(OpenMP REQUIRED COMPONENTS C)
add_subdirectory(kernels/cpu) # kernels_cpu
# tools/check-arm cross-compiles the CPU kernels' test, which needs none of the libraries below.
if(TWINROLL_CHECK_ARM)
  add_subdirectory(tests/arm)
  return()
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(CJSON REQUIRED IMPORTED_TARGET libcjson)
pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl)
pkg_check_modules(LIBUV REQUIRED IMPORTED_TARGET libuv)
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-0.1)
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET zlib)

# A layer is the C files of one folder, and links only layers below it.
function(twinroll_layer name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.c)
  list(FILTER sources EXCLUDE REGEX "/(main|plugin)\\.c$")
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

# Lets a source hold files, by EMBEDDED_TEXT. All paths start from the project's root.
function(twinroll_embed target source)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
  set_source_files_properties(${PROJECT_SOURCE_DIR}/${source} PROPERTIES OBJECT_DEPENDS "${ARGN}")
  target_compile_definitions(${target} PRIVATE TWINROLL_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
endfunction()

add_subdirectory(kernels/cuda) # kernels_cuda
twinroll_layer(base engine/base PkgConfig::CJSON PkgConfig::CURL PkgConfig::LIBUV PkgConfig::UTF8PROC
               PkgConfig::ZLIB m)
twinroll_layer(trajectory engine/trajectory base)
twinroll_layer(config engine/config base)
twinroll_layer(text engine/text config PkgConfig::PCRE2)
twinroll_layer(serve engine/serve text PkgConfig::MICROHTTPD)
twinroll_layer(model engine/model text)
twinroll_layer(cluster engine/cluster config kernels_cpu Threads::Threads ${CMAKE_DL_LIBS})
# Each program names its own CUDA back end, which the linker then meets before this layer.
target_link_options(cluster INTERFACE LINKER:-u,cuda_device_open,-u,nccl_reducer_open)
twinroll_layer(inference engine/inference model trajectory)
twinroll_layer(learn engine/learn model trajectory cluster)
twinroll_layer(rollout engine/rollout inference cluster)
twinroll_layer(run engine/run learn rollout)
twinroll_layer(train engine/train run)
twinroll_layer(skillbank skillbank run PkgConfig::YAML)
twinroll_embed(skillbank skillbank/reflectors/prompt_template.c
               skillbank/reflectors/prompts/api.jinja skillbank/reflectors/prompts/self.jinja)
twinroll_layer(envs envs serve PkgConfig::PCRE2 PkgConfig::SQLITE)
twinroll_layer(commands tools/twinroll train skillbank envs kernels_cpu)
file(GLOB page_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} tools/twinroll/report/page/*)
twinroll_embed(commands tools/twinroll/report/page.c ${page_files})
twinroll_embed(commands tools/twinroll/completion.c tools/completion/twinroll.bash
               tools/completion/_twinroll tools/completion/twinroll.fish)

add_executable(twinroll tools/twinroll/main.c)
target_link_libraries(twinroll PRIVATE commands kernels_cuda)
add_subdirectory(engine/cluster/mpi)

add_subdirectory(benchmarks)

if(TWINROLL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(tools/install.cmake)
