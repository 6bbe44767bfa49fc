/* attention.cu: the attention entries of a Device, the KV cache's store, and an encoder's
 * attention. */
#include "kernels/cuda/attention_flash.cuh"

namespace attention {

/* kv[pages[i]] = the keys and values of qkv[i], for kv [n_pages, kv_width]. A block takes a token.
 * Widths count 16-byte vectors. */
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

/* out [n, n_query, dim] = softmax(Q K' / sqrt(dim)) V within each span, with no mask. Overwrites.
 *
 * An encoder's spans are short and its heads small, so it does without tensor cores: `row_lanes`
 * neighbouring lanes share a query, a vector each, and run an online softmax over the span's keys.
 * On a grid of (spans, query heads, tiles of the longest span). `row_lanes` is a power of two, and
 * lanes beyond a head's vectors hold zeros. */
static __global__ void span_kernel(bf16 *out, const bf16 *qkv, Spans spans, Heads heads,
                                   int row_lanes) {
    int first = spans.firsts[blockIdx.x], end = spans.ends[blockIdx.x];
    int head = blockIdx.y;
    int token = first + static_cast<int>(blockIdx.z * blockDim.x + threadIdx.x) / row_lanes;
    if (token - lane_id() / row_lanes >= end) return; /* the whole warp */

    int offset = lane_id() % row_lanes * VECTOR;
    bool in_head = offset < heads.dim;
    auto load = [&](ptrdiff_t row, int qkv_head) {
        const bf16 *start = qkv + (row * qkv_heads(heads) + qkv_head) * heads.dim;
        return in_head ? load_floats(start + offset) : Vector{};
    };
    Vector query = load(min(token, end - 1), head), sum = {};
    query = query * (LOG2_E * rsqrtf(static_cast<float>(heads.dim)));

    int key_head = heads.n_query + head / group_size(heads);
    float running_max = -INFINITY, denominator = 0.0f;
    for (int key = first; key < end; key++) {
        Vector value = load(key, key_head + heads.n_kv);
        float score = over_lanes<Sum>(total(query * load(key, key_head)), row_lanes);
        float new_max = fmaxf(running_max, score);
        float rescale = fast_exp2(running_max - new_max), weight = fast_exp2(score - new_max);
        sum = sum * rescale + value * weight;
        denominator = denominator * rescale + weight;
        running_max = new_max;
    }
    if (token < end && in_head)
        store_floats(out + (ptrdiff_t{token} * heads.n_query + head) * heads.dim + offset,
                     sum * __fdividef(1.0f, denominator));
}

static void span_forward(Device *device, Act *out, const Act *qkv, const Spans *spans,
                         Heads heads) {
    CudaDevice *cuda = cuda_of(device);
    int row_lanes = 1;
    while (row_lanes * VECTOR < heads.dim) row_lanes *= 2;
    dim3 grid(spans->n_spans, heads.n_query,
              divide_up(spans->max_length * row_lanes, BLOCK_THREADS));
    CUDA_RUN(cuda, span_kernel, grid, BLOCK_THREADS, 0, bf16_of(out), bf16_of(qkv), *spans, heads,
             row_lanes);
}

} // namespace attention

void cuda_install_attention(Device *device) {
    device->tree_attention_forward = attention::tree_forward;
    device->tree_attention_backward = attention::tree_backward;
    device->kv_store = attention::kv_store;
    device->paged_attention = attention::paged_attention;
    device->span_attention = attention::span_forward;
}
