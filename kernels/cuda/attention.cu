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

const char *check_heads(Device *, Heads heads) {
    if (heads.dim != 64 && heads.dim != 128) return "on CUDA, the head size must be 64 or 128";
    if (heads.n_kv < 1 || heads.n_query < 1 || heads.n_query % heads.n_kv != 0)
        return "the number of query heads must be a multiple of the number of KV heads";
    return nullptr;
}

} // namespace attention

void cuda_install_attention(Device *device) {
    device->check_heads = attention::check_heads;
    device->tree_attention_forward = attention::tree_forward;
    device->tree_attention_backward = attention::tree_backward;
    device->kv_store = attention::kv_store;
    device->paged_attention = attention::paged_attention;
    device->span_attention = attention::within_spans;
}

size_t cuda_attention_workspace_bytes(const Workload *workload) {
    /* Other heads can only be an encoder's, and span attention needs no workspace. */
    if (attention::check_heads(nullptr, workload->heads)) return 0;
    return std::max(attention::tree_backward_workspace_bytes(workload->heads, workload->max_tokens),
                    attention::decode_workspace_bytes(workload));
}
