# The kernel cases, for tools/check-arm. This folder's cmocka.h takes the place of the library's.
file(GLOB cases CONFIGURE_DEPENDS ../kernels/*.c)
list(FILTER cases EXCLUDE REGEX "/test_[a-z_]+\\.c$")
# The cases lay out their inputs with these. The linker drops the functions that need more.
set(layouts base/alloc.c inference/shared_prefix.c model/arena.c model/recurrence.c)
list(TRANSFORM layouts PREPEND ${PROJECT_SOURCE_DIR}/engine/)

add_executable(test_kernels_neon test_kernels_neon.c cmocka.c ${cases} ${layouts})
target_include_directories(test_kernels_neon PRIVATE .)
target_compile_options(test_kernels_neon PRIVATE -ffunction-sections)
target_link_options(test_kernels_neon PRIVATE LINKER:--gc-sections)
target_link_libraries(test_kernels_neon PRIVATE kernels_cpu)
