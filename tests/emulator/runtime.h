/* runtime.h: stand-ins for the CUDA runtime's device and memory calls, under their own
 * names. They return the real error where the runtime has one, and fault on what it leaves
 * undefined. There are TWINROLL_EMULATOR_GPUS GPUs (1 by default), of which CUDA_VISIBLE_DEVICES
 * may list some by number. Each process has device memory of its own.
 *
 * TWINROLL_EMULATOR_FLAW gives the Machine one: driver, cublas, capability, busy or code. */
#ifndef TESTS_EMULATOR_RUNTIME_H
#define TESTS_EMULATOR_RUNTIME_H
#include <cuda_runtime.h>

namespace emulator {

/* What the stand-ins pretend to run on. Tests may change it. */
struct Machine {
    bool has_driver = true, has_cublas = true;
    int capability = 8;
    bool has_nccl = true, has_room_for_graphs = true;
    bool is_busy = false, has_code = true;
    size_t multiprocessor_shared_bytes = 164 << 10;
};
extern Machine machine;

/* Returns `error`, and keeps it for cudaGetLastError. */
cudaError_t runtime_report(cudaError_t error);

/* Of the GPU that cudaSetDevice chose. */
cudaUUID_t runtime_gpu_uuid();

/* Once a program has created a stream, it must put all work on one, as nothing orders the default
 * stream with it, and must give its kernels no host addresses. These fault otherwise. */
void runtime_check_stream(const char *user, cudaStream_t stream);
void runtime_check_words(const char *kernel, const void *argument, size_t n_bytes);

/* Stale padding can look like an address. After a long array of padded structs, GCC 12 clears the
 * wrong bytes, except in a union. */
template <typename T> void runtime_check_argument(const char *kernel, const T &argument) {
    union {
        T value;
    } copy = {argument};
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&copy);
#endif
    if (alignof(T) >= alignof(void *)) runtime_check_words(kernel, &copy, sizeof copy);
}

} // namespace emulator
#endif
