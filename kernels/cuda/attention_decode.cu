/* attention_decode.cu: paged attention of one query a sequence. It is bound by reading the KV
 * cache, so it runs many independent warps with copies always in flight. Keys are split among warps
 * (flash-decoding), a prefix that sequences share is read once for all of them (cascade attention),
 * and a second kernel merges each sequence's parts. */
#include "kernels/cuda/attention_flash.cuh"

namespace attention {

constexpr int STEP_KEYS = 16, DECODE_STAGES = 3;

/* Attention over each part of a sequence's keys alone: a level's splits, then the next level's. If
 * no sequence can have two parts, `out` is the result itself and `lse` is null. */
struct Parts {
    bf16 *out;  /* [n_decode, n_levels, n_splits, n_query, dim] */
    float *lse; /* [n_decode, n_levels, n_splits, n_query] */
    int n_levels, n_splits;

    __device__ int slot(int sequence, int part, int head, Heads heads) const {
        return (sequence * n_levels * n_splits + part) * heads.n_query + head;
    }
};

/* The block's SharedPrefix as one lane sees it. */
struct KeyRun {
    const int32_t *pages;
    int n_keys, level, n_members;
    int sequence; /* of the lane's member, or of the last if there are too few */
};

/* Without shared prefixes, each sequence is one run. */
static __device__ __forceinline__ KeyRun find_run(const PagedBatch &batch, int index, int member) {
    if (!batch.prefixes) {
        int first_page = batch.page_starts[index];
        return {batch.pages + first_page, batch.page_starts[index + 1] - first_page, 0, 1, index};
    }
    const SharedPrefix &prefix = batch.prefixes[index];
    return {batch.pages + prefix.first_page, prefix.n_keys, prefix.level, prefix.n_members,
            prefix.members[max(0, min(member, prefix.n_members - 1))]};
}

template <int DIM>
constexpr int
    DECODE_SHARED_BYTES = (WARP_ROWS<DIM> + DECODE_STAGES * 2 * STEP_KEYS) * Tile<DIM>::ROW_BYTES;

/* One KV head's keys in steps [first_step, end_step) of a run. Each of the `stages` holds a step's
 * keys, then its values. */
template <int DIM, bool PIPELINING> struct KeySteps {
    const KeyRun &run;
    const bf16 *keys;
    int n_kv, first_step, end_step;
    Tile<DIM> stages;

    __device__ Tile<DIM> stage(int step) const {
        return stages.from_row(step % DECODE_STAGES * 2 * STEP_KEYS);
    }
    __device__ int page(int step) const {
        return __ldg(&run.pages[min(step * STEP_KEYS + lane_id() % STEP_KEYS, run.n_keys - 1)]);
    }

    /* Copies started before this call land before `queries` is read. */
    template <int ROWS>
    __device__ __forceinline__ OnlineSoftmax<ROWS, DIM> attend(Tile<DIM> queries) const {
        int next_page = page(first_step);
        auto fetch = [&](int step) {
            if (step < end_step) {
                int slot = next_page * 2 * n_kv;
                next_page = page(step + 1); /* early, so that no copy waits for the page list */
                copy_rows<STEP_KEYS>(stage(step), keys, slot);
                copy_rows<STEP_KEYS>(stage(step).from_row(STEP_KEYS), keys, slot + n_kv);
            }
            commit_copies<PIPELINING>();
        };

        OnlineSoftmax<ROWS, DIM> softmax;
        for (int ahead = 0; ahead < DECODE_STAGES - 1; ahead++) fetch(first_step + ahead);
        for (int step = first_step; step < end_step; step++) {
            cp_async_wait<DECODE_STAGES - 2>();
            __syncwarp(); /* this step has landed, and the last one's stage is free */
            fetch(step + DECODE_STAGES - 1);
            auto scores = row_products<ROWS, STEP_KEYS>(queries, stage(step));
            int n_left = run.n_keys - step * STEP_KEYS;
            if (n_left < STEP_KEYS)
                scores.for_each([&](float &score, int, int c) {
                    if (scores.column(c) >= n_left) score = -INFINITY;
                });
            add_weighted_rows(softmax.out, softmax.update(scores), stage(step).from_row(STEP_KEYS));
        }
        cp_async_wait<0>(); /* with no steps, `queries` is still in flight */
        return softmax;
    }
};

/* parts.out = softmax(q K' / sqrt(DIM)) V and parts.lse = its log-sum-exp, over one split of one
 * prefix's keys in kv [n_pages, 2 n_kv, DIM]. Overwrites.
 *
 * A block is one warp, on a grid of (KV heads x tiles of rows, splits, prefixes). Rows are the
 * members' query heads, a whole group for each. Only a group larger than a tile needs a second. */
template <int DIM, bool PIPELINING>
static __global__ void __launch_bounds__(WARP_LANES)
    decode_kernel(Parts parts, const bf16 *qkv, const bf16 *kv, PagedBatch batch, Heads heads) {
    DYNAMIC_SHARED(bf16, shared);
    int tile = blockIdx.x, split = blockIdx.y, group = group_size(heads);
    int kv_head = tile % heads.n_kv,
        row = tile / heads.n_kv * WARP_ROWS<DIM> + own_row<WARP_ROWS<DIM>>();
    KeyRun run = find_run(batch, blockIdx.z, row / group);
    int n_rows = run.n_members * group, head = kv_head * group + row % group;
    if (n_rows == 0) return;

    Tile<DIM> queries = {shared};
    int n_steps = divide_up(run.n_keys, STEP_KEYS);
    KeySteps<DIM, PIPELINING> steps = {run,
                                       kv + ptrdiff_t{kv_head} * DIM,
                                       heads.n_kv,
                                       n_steps * split / parts.n_splits,
                                       n_steps * (split + 1) / parts.n_splits,
                                       queries.from_row(WARP_ROWS<DIM>)};
    int slot = parts.slot(run.sequence, run.level * parts.n_splits + split, head, heads);
    auto attend_rows = [&](auto rows) {
        constexpr int ROWS = decltype(rows)::value;
        copy_rows<ROWS>(queries, qkv, run.sequence * qkv_heads(heads) + head);
        steps.template attend<ROWS>(queries).store(parts.out, parts.lse, row < n_rows ? slot : -1,
                                                   queries);
    };
    /* NOLINTNEXTLINE(bugprone-branch-clone): the widest heads have only 16 rows */
    if (n_rows <= 16 || WARP_ROWS<DIM> == 16)
        attend_rows(std::integral_constant<int, 16>());
    else
        attend_rows(std::integral_constant<int, WARP_ROWS<DIM>>());
}

/* out [n_decode, n_query, DIM] = sum(e^lse out) / sum(e^lse) over a sequence's parts. Overwrites.
 * On a RowTiling. */
template <int DIM>
static __global__ void merge_parts_kernel(bf16 *out, Parts parts, const SharedPrefix *prefixes,
                                          Heads heads) {
    int sequence = blockIdx.x, column = tiled_column(), width = heads_query_width(heads);
    if (column >= width) return;
    int n_parts = (prefixes ? prefixes[sequence].level + 1 : 1) * parts.n_splits;
    float running_max = INITIAL_MAX, denominator = 0.0f;
    Vector sum = {};
#pragma unroll 4
    for (int part = 0; part < n_parts; part++) {
        size_t slot = parts.slot(sequence, part, column / DIM, heads);
        float lse = parts.lse[slot], best = fmaxf(running_max, lse);
        float rescale = __expf(running_max - best), weight = __expf(lse - best);
        sum = sum * rescale + load_floats(parts.out + slot * DIM + column % DIM) * weight;
        denominator = denominator * rescale + weight;
        running_max = best;
    }
    store_floats(out + static_cast<size_t>(sequence) * width + column,
                 sum * __fdividef(1.0f, denominator));
}

void decode(Device *device, Act *out, const Act *qkv, const Act *kv, const PagedBatch *whole,
            Heads heads) {
    const char *what = "paged_attention";
    CudaDevice *cuda = cuda_of(device);
    PagedBatch batch = *whole;
    if (!device->uses.shared_prefix) batch.prefixes = nullptr;
    with_variant(device, heads, what, [&](auto variant) {
        constexpr int DIM = decltype(variant)::DIM;
        constexpr bool PIPELINING = decltype(variant)::PIPELINING;
        int n = batch.n_decode;
        Parts parts = {bf16_of(out), nullptr, batch.prefixes ? SHARED_PREFIX_LEVELS : 1,
                       device->uses.split_keys ? decode_count_splits(heads, n) : 1};
        if (parts.n_levels * parts.n_splits > 1) {
            size_t n_parts = static_cast<size_t>(n) * parts.n_levels * parts.n_splits;
            parts.out =
                static_cast<bf16 *>(cuda_workspace(cuda, decode_parts_bytes(heads, n_parts), what));
            if (!parts.out) return;
            parts.lse = reinterpret_cast<float *>(parts.out + n_parts * heads.n_query * DIM);
        }
        if (!allow_shared(cuda, decode_kernel<DIM, PIPELINING>, DECODE_SHARED_BYTES<DIM>)) return;
        dim3 grid(decode_warps_per_split(heads), parts.n_splits, batch.prefixes ? 2 * n : n);
        CUDA_RUN(cuda, (decode_kernel<DIM, PIPELINING>), grid, WARP_LANES, DECODE_SHARED_BYTES<DIM>,
                 parts, bf16_of(qkv), bf16_of(kv), batch, heads);
        if (!parts.lse) return;
        RowTiling tiling(n, heads_query_width(heads));
        CUDA_RUN(cuda, merge_parts_kernel<DIM>, tiling.grid, tiling.block, 0, bf16_of(out), parts,
                 batch.prefixes, heads);
    });
}

} // namespace attention
