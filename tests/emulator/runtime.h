/* runtime.h: stand-ins for the CUDA runtime's device, stream and memory calls, under their own
 * names. They return the real error where the runtime has one, and fault on what it leaves
 * undefined. */
#ifndef TESTS_EMULATOR_RUNTIME_H
#define TESTS_EMULATOR_RUNTIME_H
#include <cuda_runtime.h>

namespace emulator {

/* What the stand-ins pretend to run on. Tests may change it. */
struct Machine {
    bool has_driver = true, has_cublas = true;
    int capability = 8;
};
extern Machine machine;

/* Once a program has created a stream, it must put all work on one, as nothing orders the default
 * stream with it, and must give its kernels no host addresses. These fault otherwise. */
void runtime_check_stream(const char *user, cudaStream_t stream);
void runtime_check_words(const char *kernel, const void *argument, size_t n_bytes);

template <typename T> void runtime_check_argument(const char *kernel, T argument) {
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&argument);
#endif
    /* NOLINTNEXTLINE(bugprone-sizeof-expression): T may well be a pointer */
    if (alignof(T) >= alignof(void *)) runtime_check_words(kernel, &argument, sizeof(T));
}

} // namespace emulator
#endif
