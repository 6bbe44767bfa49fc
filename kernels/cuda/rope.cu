/* rope.cu: RoPE on qkv [n, n_query + 2 n_kv, dim], fused with the RMSNorm over each query and key
 * head (QK-norm), if there is one.
 *
 * Token blockIdx.x is shared out among groups of lanes, one to a head. A lane holds PAIRS elements
 * `a` of the head's first half, and their partners `b` in the second. Of the part that does not
 * turn, it holds two neighbouring runs. */
#include "kernels/cuda/threads.cuh"

namespace {

constexpr int PAIRS = 4, ROPE_THREADS = 128;
using Half = Floats<PAIRS>;

struct Pairs {
    Half a, b;
};

/* A lane that is not `active` touches no memory, but still takes part in the shuffles. */
struct Lane {
    int head, column, to_partner;
    bool active, turns;
    size_t offset; /* of its first element in `qkv` */

    __device__ Lane(const Rope &rope, int n_heads, int head_lanes) {
        Heads heads = rope.heads;
        int thread = blockIdx.y * blockDim.x + threadIdx.x, n_turning = heads.dim - rope.n_fixed;
        int pair = thread % head_lanes * PAIRS;
        head = thread / head_lanes;
        turns = pair < n_turning / 2;
        column = turns ? pair : 2 * pair;
        to_partner = turns ? n_turning / 2 : PAIRS;
        active = head < n_heads && pair < heads.dim / 2;
        offset = size_t{blockIdx.x} * heads_qkv_width(heads) + (head * heads.dim + column);
    }

    template <typename T> __device__ Pairs load(const T *array, size_t at) const {
        if (!active) return {};
        return {load_floats<PAIRS>(array + at), load_floats<PAIRS>(array + at + to_partner)};
    }

    __device__ void store(bf16 *array, size_t at, const Pairs &x) const {
        if (!active) return;
        store_floats(array + at, x.a);
        store_floats(array + at + to_partner, x.b);
    }

    /* The cosines as `a`, and the sines as `b`. */
    __device__ Pairs angles(const Rope &rope, const int32_t *positions) const {
        if (!turns) return {Half{} + 1.0f, {}};
        return load(rope.table,
                    static_cast<size_t>(positions[blockIdx.x]) * 2 * to_partner + column);
    }

    __device__ Pairs norm_weights(const Rope &rope) const {
        return load(head < rope.heads.n_query ? rope.query_weight : rope.key_weight, column);
    }
};

} // namespace

static __device__ __forceinline__ Pairs rotate(const Pairs &x, Half cosines, Half sines) {
    return {x.a * cosines + x.b * sines * -1.0f, x.b * cosines + x.a * sines};
}

static __device__ __forceinline__ float mean_product(const Pairs &x, const Pairs &y, int dim,
                                                     int head_lanes) {
    return over_lanes<Sum>(total(x.a * y.a + x.b * y.b), head_lanes) / dim;
}

static __device__ __forceinline__ Pairs rope_head(const Lane &lane, const bf16 *qkv,
                                                  const int32_t *positions, const Rope &rope,
                                                  int head_lanes) {
    Pairs original = lane.load(qkv, lane.offset), x = original;
    Pairs angles = lane.angles(rope, positions);
    if (rope.query_weight) {
        Pairs weights = lane.norm_weights(rope);
        float inverse_rms = rsqrtf(mean_product(x, x, rope.heads.dim, head_lanes) + rope.eps);
        x = {x.a * inverse_rms * weights.a, x.b * inverse_rms * weights.b};
    }
    bool is_value = lane.head >= rope.heads.n_query + rope.heads.n_kv;
    return is_value ? original : rotate(x, angles.a, angles.b);
}

/* out = (a cos - b sin, b cos + a sin) of each normed query and key head. Values are copied, if
 * `n_heads` includes them. Overwrites. */
static __global__ void rope_forward_kernel(bf16 *out, const bf16 *qkv, const int32_t *positions,
                                           Rope rope, int n_heads, int head_lanes) {
    Lane lane(rope, n_heads, head_lanes);
    lane.store(out, lane.offset, rope_head(lane, qkv, positions, rope, head_lanes));
}

/* The same, but queries stay in `qkv`, and keys and values go to row pages[token] of kv [n_pages, 2
 * n_kv, dim], unless that is negative. */
static __global__ void rope_store_kernel(bf16 *kv, bf16 *qkv, const int32_t *positions,
                                         const int32_t *pages, Rope rope, int n_heads,
                                         int head_lanes) {
    Lane lane(rope, n_heads, head_lanes);
    int page = pages[blockIdx.x];
    int in_page = (lane.head - rope.heads.n_query) * rope.heads.dim + lane.column;
    Pairs x = rope_head(lane, qkv, positions, rope, head_lanes);
    if (lane.head < rope.heads.n_query)
        lane.store(qkv, lane.offset, x);
    else if (page >= 0)
        lane.store(kv, static_cast<size_t>(page) * heads_kv_width(rope.heads) + in_page, x);
}

/* In place: rotates dqkv's query and key heads back, then applies RMSNorm's backward pass. */
static __global__ void rope_backward_kernel(bf16 *dqkv, const bf16 *qkv, const int32_t *positions,
                                            Rope rope, int n_heads, int head_lanes) {
    Lane lane(rope, n_heads, head_lanes);
    Pairs angles = lane.angles(rope, positions);
    Pairs g = rotate(lane.load(dqkv, lane.offset), angles.a, angles.b * -1.0f);
    if (rope.query_weight) {
        Pairs x = lane.load(qkv, lane.offset), weights = lane.norm_weights(rope);
        g = {g.a * weights.a, g.b * weights.b};
        float inverse_rms = rsqrtf(mean_product(x, x, rope.heads.dim, head_lanes) + rope.eps);
        float x_factor =
            -inverse_rms * inverse_rms * mean_product(g, x, rope.heads.dim, head_lanes);
        g = {(g.a + x.a * x_factor) * inverse_rms, (g.b + x.b * x_factor) * inverse_rms};
    }
    lane.store(dqkv, lane.offset, g);
}

/* The least power of two that covers a head, or 0, as the device's failure, if a warp does not. */
static int lanes_for_head(CudaDevice *cuda, Heads heads) {
    for (int n_lanes = 1; n_lanes <= WARP_LANES; n_lanes *= 2)
        if (n_lanes * 2 * PAIRS >= heads.dim) return n_lanes;
    cuda_fail(cuda, "RoPE", "the head size is above 256");
    return 0;
}

static void rope_forward(Device *device, Act *out, const Act *qkv, const int32_t *positions,
                         const Rope *rope, int n) {
    CudaDevice *cuda = cuda_of(device);
    int head_lanes = lanes_for_head(cuda, rope->heads);
    if (!head_lanes) return;
    /* In place, the values are already where they belong. */
    int n_heads = rope->heads.n_query + (out == qkv ? 1 : 2) * rope->heads.n_kv;
    dim3 grid(n, divide_up(n_heads * head_lanes, ROPE_THREADS));
    CUDA_RUN(cuda, rope_forward_kernel, grid, ROPE_THREADS, 0, bf16_of(out), bf16_of(qkv),
             positions, *rope, n_heads, head_lanes);
}

static void rope_store(Device *device, Act *kv, Act *qkv, const int32_t *positions,
                       const int32_t *pages, const Rope *rope, int n) {
    CudaDevice *cuda = cuda_of(device);
    int head_lanes = lanes_for_head(cuda, rope->heads);
    if (!head_lanes) return;
    int n_heads = rope->heads.n_query + 2 * rope->heads.n_kv;
    dim3 grid(n, divide_up(n_heads * head_lanes, ROPE_THREADS));
    CUDA_RUN(cuda, rope_store_kernel, grid, ROPE_THREADS, 0, bf16_of(kv), bf16_of(qkv), positions,
             pages, *rope, n_heads, head_lanes);
}

static void rope_backward(Device *device, Act *dqkv, const Act *qkv, const int32_t *positions,
                          const Rope *rope, int n) {
    CudaDevice *cuda = cuda_of(device);
    int head_lanes = lanes_for_head(cuda, rope->heads);
    if (!head_lanes) return;
    int n_heads = rope->heads.n_query + rope->heads.n_kv;
    dim3 grid(n, divide_up(n_heads * head_lanes, ROPE_THREADS));
    CUDA_RUN(cuda, rope_backward_kernel, grid, ROPE_THREADS, 0, bf16_of(dqkv), bf16_of(qkv),
             positions, *rope, n_heads, head_lanes);
}

void cuda_install_rope(Device *device) {
    device->rope_forward = rope_forward;
    device->rope_store = rope_store;
    device->rope_backward = rope_backward;
}
