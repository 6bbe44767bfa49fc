/* The attention entries of a Device, and the store of keys and values into pages. */
#include "kernels/cuda/attention.cuh"

namespace attention {

/* A block for each token. Widths count 16-byte vectors. */
static __global__ void kv_store_kernel(uint4 *kv, const uint4 *qkv, const int32_t *pages,
                                       unsigned query_width, unsigned kv_width) {
    int page = pages[blockIdx.x];
    if (page < 0) return;
    const uint4 *source = qkv + size_t{blockIdx.x} * (query_width + kv_width) + query_width;
    uint4 *destination = kv + static_cast<size_t>(page) * kv_width;
    for (unsigned i = threadIdx.x; i < kv_width; i += blockDim.x) destination[i] = source[i];
}

static void kv_store(Device *device, Act *kv, const Act *qkv, const int32_t *pages, Heads heads,
                     int n) {
    CudaDevice *cuda = cuda_of(device);
    CUDA_RUN(cuda, kv_store_kernel, n, row_threads(heads_kv_width(heads), 128), 0,
             reinterpret_cast<uint4 *>(kv), reinterpret_cast<const uint4 *>(qkv), pages,
             heads_query_width(heads) / VECTOR, heads_kv_width(heads) / VECTOR);
}

static void paged_attention(Device *device, Act *out, const Act *qkv, const Act *kv,
                            const PagedBatch *batch, Heads heads) {
    if (batch->n_decode > 0) decode(device, out, qkv, kv, batch, heads);
    if (batch->n_sequences > batch->n_decode) prefill(device, out, qkv, kv, batch, heads);
}

} // namespace attention

void cuda_install_attention(Device *device) {
    device->tree_attention_forward = attention::tree_forward;
    device->tree_attention_backward = attention::tree_backward;
    device->kv_store = attention::kv_store;
    device->paged_attention = attention::paged_attention;
    device->span_attention = attention::within_spans;
}
