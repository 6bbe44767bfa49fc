/* attention_tree.cu: the forward pass of tree attention, on packed token trees. */
#include "kernels/cuda/attention_tree.cuh"

namespace attention {

/* end_ranges[t] = the least and greatest of `ends` [n] in tile t of TILE_KEYS keys, by which whole
 * tiles are skipped or left unmasked. A block of one warp takes a tile. */
static __global__ void end_ranges_kernel(EndRange *end_ranges, const int32_t *ends, int n) {
    int first_key = blockIdx.x * TILE_KEYS;
    EndRange range = {n, 0};
    for (int key = first_key + lane_id(); key < min(first_key + TILE_KEYS, n); key += WARP_LANES)
        range = {min(range.least, ends[key]), max(range.greatest, ends[key])};
    range = {over_lanes<Least>(range.least), over_lanes<Greatest>(range.greatest)};
    if (lane_id() == 0) end_ranges[blockIdx.x] = range;
}

Forest prepare_forest(CudaDevice *cuda, void *end_ranges, const Act *qkv, const int32_t *ends,
                      Heads heads, int n) {
    auto *ranges = static_cast<EndRange *>(end_ranges);
    CUDA_RUN(cuda, end_ranges_kernel, divide_up(n, TILE_KEYS), WARP_LANES, 0, ranges, ends, n);
    return {bf16_of(qkv), ends, ranges, heads, n};
}

/* out [n, n_query, DIM] = softmax(Q K' / sqrt(DIM)) V, where token i sees j if j <= i < ends[j],
 * and lse [n, n_query] = the scores' log-sum-exp. Overwrites both.
 *
 * On a grid of (KV heads, tiles of BLOCK_ROWS QueryRows), ROWS to a warp. */
template <int DIM, int ROWS, bool PIPELINING>
static __global__ void __launch_bounds__(BLOCK_THREADS)
    tree_forward_kernel(bf16 *out, float *lse, Forest forest) {
    DYNAMIC_SHARED(bf16, shared);
    QueryRows rows = {forest.heads, static_cast<int>(blockIdx.x), 0, forest.n};
    int first_row = last_first() * BLOCK_ROWS<ROWS>;
    TreeKeys source(forest, rows.kv_head, rows.token(first_row),
                    rows.token(first_row + BLOCK_ROWS<ROWS> - 1));
    attend<ROWS, PIPELINING>(out, lse, forest.qkv, rows, first_row, source, Tile<DIM>{shared});
}

void tree_forward(Device *device, Act *out, float *lse, const Act *qkv, const int32_t *ends,
                  Heads heads, int n) {
    const char *what = "tree_attention_forward";
    CudaDevice *cuda = cuda_of(device);
    with_variant(device, heads, what, [&](auto variant) {
        constexpr int DIM = decltype(variant)::DIM, ROWS = decltype(variant)::ROWS;
        constexpr int SHARED_BYTES = FORWARD_SHARED_BYTES<DIM, ROWS>;
        constexpr bool PIPELINING = decltype(variant)::PIPELINING;
        void *workspace = cuda_workspace(cuda, end_ranges_bytes(n), what);
        if (!workspace ||
            !allow_shared(cuda, tree_forward_kernel<DIM, ROWS, PIPELINING>, SHARED_BYTES))
            return;
        Forest forest = prepare_forest(cuda, workspace, qkv, ends, heads, n);
        dim3 grid(heads.n_kv, divide_up(n * group_size(heads), BLOCK_ROWS<ROWS>));
        CUDA_RUN(cuda, (tree_forward_kernel<DIM, ROWS, PIPELINING>), grid, BLOCK_THREADS,
                 SHARED_BYTES, bf16_of(out), lse, forest);
    });
}

} // namespace attention
