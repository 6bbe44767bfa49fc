/* attention.cuh: the attention operations of device.h, and the host code that they share. */
#ifndef KERNELS_CUDA_ATTENTION_CUH
#define KERNELS_CUDA_ATTENTION_CUH
#include "kernels/cuda/threads.cuh"

namespace attention {

void tree_forward(Device *device, Act *out, float *lse, const Act *qkv, const int32_t *ends,
                  Heads heads, int n);
void tree_backward(Device *device, Act *dqkv, const Act *dout, const Act *out, const float *lse,
                   const Act *qkv, const int32_t *ends, Heads heads, int n);
void within_spans(Device *device, Act *out, const Act *qkv, const Spans *spans, Heads heads);

/* The two halves of paged_attention: the batch's first n_decode sequences, and the rest. */
void decode(Device *device, Act *out, const Act *qkv, const Act *kv, const PagedBatch *whole,
            Heads heads);
void prefill(Device *device, Act *out, const Act *qkv, const Act *kv, const PagedBatch *batch,
             Heads heads);

KERNEL_INLINE int group_size(Heads heads) { return heads.n_query / heads.n_kv; }
KERNEL_INLINE int qkv_heads(Heads heads) { return heads.n_query + 2 * heads.n_kv; }

/* What kernels are compiled for. A branch on pipelining would make the forward loop spill. */
template <int HEAD_SIZE, bool OVERLAPS> struct Variant {
    static constexpr int DIM = HEAD_SIZE;
    static constexpr bool PIPELINING = OVERLAPS;
};

/* Calls `run` with the Variant of these heads on this device. */
template <typename Run> void with_variant(Device *device, Heads heads, const char *what, Run run) {
    bool pipelining = device->uses.pipelining;
    if (const char *reason = device->check_heads(device, heads))
        cuda_fail(cuda_of(device), what, reason);
    else if (heads.dim == 64)
        pipelining ? run(Variant<64, true>()) : run(Variant<64, false>());
    else
        pipelining ? run(Variant<128, true>()) : run(Variant<128, false>());
}

/* Lets `kernel` have more than the default 48 KB of dynamic shared memory. */
template <typename Kernel> bool allow_shared(CudaDevice *cuda, Kernel *kernel, int n_bytes) {
    return cuda_check(
        cuda, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, n_bytes),
        "attention's shared memory");
}

} // namespace attention
#endif
