/* delta_rule.cu: the gated delta rule going forward: in chunks, and for decoding a token at a time.
 */
#include "kernels/cuda/delta_rule.cuh"

namespace delta {

template <int DIM> struct PrepareShared {
    QueriesAndKeys<DIM> rows;
    float a[C][C + 1], inverse[C][C];
    float betas[C], log_decays[C];
    Prepared out;
};

/* Each of the first C threads takes a token. */
template <int DIM>
static __device__ __forceinline__ void find_decays(PrepareShared<DIM> *shared, const Rule &rule,
                                                   const DeltaChunk &chunk) {
    int t = threadIdx.x;
    if (t < C) {
        DeltaGate gate = t < chunk.n_tokens ? rule.gate(chunk.first + t, blockIdx.y) : DeltaGate{};
        shared->betas[t] = gate.beta;
        /* Beyond this e^g is 0, and G would lose the digits of the tokens that follow. */
        shared->log_decays[t] = fmaxf(gate.log_decay, -88.0f);
    }
    __syncthreads(); /* the gates are read */
    if (t >= C) return;
    float before = 0.0f, after = 0.0f;
    for (int i = 0; i < C; i++) (i <= t ? before : after) += shared->log_decays[i];
    Decays &decays = shared->out.decays;
    decays.logs[t] = before;
    decays.since[t] = t < chunk.n_tokens ? __expf(before) : 0.0f;
    decays.until[t] = t < chunk.n_tokens ? __expf(after) : 0.0f;
}

/* Column j of (I + A)^-1, by forward substitution in fp32, and so that of T. */
template <int DIM>
static __device__ __forceinline__ void invert(PrepareShared<DIM> *shared, int j) {
    for (int i = 0; i < C; i++) {
        float element = i == j ? 1.0f : 0.0f;
        for (int m = j / WARP_LANES * WARP_LANES; m < i; m++)
            element -= shared->a[i][m] * shared->inverse[m][j];
        shared->inverse[i][j] = element;
        Tile<C>{shared->out.t}.at(i, j) = __float2bfloat16(element * shared->betas[j]);
    }
}

/* Overwrites rule.prepared. On a chunk_grid, with WARP_ROWS tokens to a warp. */
template <int DIM>
static __global__ void __launch_bounds__(BLOCK_THREADS) prepare_kernel(Rule rule) {
    DYNAMIC_SHARED(PrepareShared<DIM>, shared);
    int c = rule.recurrence.n_decode + blockIdx.x;
    DeltaChunk chunk = rule.recurrence.chunks[c];
    shared->rows.fetch(rule, chunk, blockIdx.y);
    find_decays(shared, rule, chunk);
    await_fetches();

    Tile<DIM> keys = {shared->rows.keys};
    auto kk = row_products<WARP_ROWS, C>(own_rows<DIM>(shared->rows.keys), keys);
    auto p = row_products<WARP_ROWS, C>(own_rows<DIM>(shared->rows.queries), keys);
    p.for_each([&](float &element, int r, int column) {
        int i = warp_id() * WARP_ROWS + p.row(r), j = p.column(column);
        float decay = shared->out.decays.between(i, j, chunk.n_tokens);
        element *= decay;
        shared->a[i][j] = shared->betas[i] * decay * kk.at(r, column);
    });
    put_rows(own_rows<C>(shared->out.p), p);
    __syncthreads(); /* A is whole */
    if (threadIdx.x < C) invert(shared, threadIdx.x);
    __syncthreads(); /* T is whole */
    auto *to = reinterpret_cast<uint4 *>(rule.prepared + rule.index(c, blockIdx.y));
    for (size_t i = threadIdx.x; i < sizeof(Prepared) / sizeof *to; i += BLOCK_THREADS)
        to[i] = reinterpret_cast<const uint4 *>(&shared->out)[i];
}

Rule prepare(CudaDevice *cuda, size_t n_bytes, const Act *mixed, const Act *gates,
             const DeltaNet *net, const Recurrence *recurrence) {
    Rule rule = {bf16_of(mixed), bf16_of(gates), *net, *recurrence, nullptr};
    with_dim(cuda, net->heads, [&](auto dim) {
        constexpr int DIM = decltype(dim)::value;
        rule.prepared = static_cast<Prepared *>(cuda_workspace(cuda, n_bytes, "the delta rule"));
        if (rule.prepared && allow_shared(cuda, prepare_kernel<DIM>, sizeof(PrepareShared<DIM>)))
            CUDA_RUN(cuda, prepare_kernel<DIM>, chunk_grid(rule), BLOCK_THREADS,
                     sizeof(PrepareShared<DIM>), rule);
    });
    return rule;
}

/* See `scan`. Overwrites `out`, `first_states` and the chunks' slots of `states`. */
template <int DIM, bool REPLAYS>
static __global__ void __launch_bounds__(BLOCK_THREADS)
    scan_kernel(bf16 *out, bf16 *first_states, float *states, Rule rule) {
    DYNAMIC_SHARED(ScanShared<DIM>, shared);
    const int32_t *walk = rule.recurrence.walk_starts + rule.recurrence.n_decode + blockIdx.z;
    const Decays &decays = shared->prepared.decays;
    int head = blockIdx.y, n_heads = rule.net.heads.n_value;
    Tile<DIM> keys = {shared->rows.keys};
    State<DIM> state;
    state.clear();
    for (int c = walk[0]; c < walk[1]; c++) {
        DeltaChunk chunk = rule.recurrence.chunks[c];
        shared->fetch(rule, c, rule.mixed, rule.value_slot(own_token(chunk), head));
        if (chunk.from != CARRIED) state.clear();
        if (chunk.from >= 0)
            state.add_from(states, static_cast<size_t>(chunk.from) * n_heads + head);
        if (REPLAYS) state.store(first_states, rule.index(c, head));

        Operand<WARP_ROWS, DIM> first_state(state);
        ByTokens errors = {}, writes = {}, outputs = {};
        add_row_products(errors, first_state, keys);
        if (!REPLAYS) add_row_products(outputs, first_state, Tile<DIM>{shared->rows.queries});
        errors.for_each([&](float &error, int r, int t) {
            error = __bfloat162float(shared->value(r, t)) - decays.since[errors.column(t)] * error;
        });
        add_row_products(writes, Operand<WARP_ROWS, C>(errors), Tile<C>{shared->prepared.t});
        if (!REPLAYS) {
            scale_tokens(outputs, decays.since);
            add_row_products(outputs, Operand<WARP_ROWS, C>(writes), Tile<C>{shared->prepared.p});
        }
        shared->write(out, own_token(chunk) * n_heads + head, REPLAYS ? writes : outputs, chunk);

        float decay = decays.since[chunk.n_tokens - 1];
        state.for_each([&](float &element, int, int) { element *= decay; });
        scale_tokens(writes, decays.until);
        add_weighted_rows(state, Operand<WARP_ROWS, C>(writes), keys);
#pragma unroll
        for (int slot : chunk.to)
            if (slot != NO_SLOT) state.store(states, static_cast<size_t>(slot) * n_heads + head);
    }
}

void scan(CudaDevice *cuda, bf16 *out, bf16 *first_states, float *states, const Rule &rule) {
    with_dim(cuda, rule.net.heads, [&](auto dim) {
        constexpr int DIM = decltype(dim)::value;
        auto *kernel = first_states ? scan_kernel<DIM, true> : scan_kernel<DIM, false>;
        if (allow_shared(cuda, kernel, sizeof(ScanShared<DIM>)))
            CUDA_RUN(cuda, kernel, scan_grid(rule), BLOCK_THREADS, sizeof(ScanShared<DIM>), out,
                     first_states, states, rule);
    });
}

/* One token of each walk that decodes, in fp32. It is bound by the state's way in and out. A thread
 * takes a vector of a row, on a grid of (walks, value heads, tiles of the state). */
template <int DIM>
static __global__ void __launch_bounds__(BLOCK_THREADS)
    decode_kernel(bf16 *out, float *states, Rule rule) {
    constexpr int ROW_LANES = DIM / VECTOR;
    DeltaChunk chunk = rule.recurrence.chunks[blockIdx.x];
    int head = blockIdx.y, n_heads = rule.net.heads.n_value;
    int own = (blockIdx.z * BLOCK_THREADS + threadIdx.x) * VECTOR, row = own / DIM,
        column = own % DIM;
    auto state_in = [&](int slot) {
        return states + (static_cast<size_t>(slot) * n_heads + head) * DIM * DIM + own;
    };
    const bf16 *queries =
        rule.mixed + static_cast<size_t>(rule.query_slot(chunk.first, head)) * DIM;
    Vector key = load_floats(queries + delta_key_width(rule.net.heads) + column);
    float value = __bfloat162float(
        rule.mixed[static_cast<size_t>(rule.value_slot(chunk.first, head)) * DIM + row]);
    DeltaGate gate = rule.gate(chunk.first, head);

    Vector state = chunk.from == NO_SLOT ? Vector{} : load_floats(state_in(chunk.from));
    state = state * __expf(gate.log_decay);
    state = state + key * (gate.beta * (value - over_lanes<Sum>(total(state * key), ROW_LANES)));
    float output = over_lanes<Sum>(total(state * load_floats(queries + column)), ROW_LANES);
    if (column == 0)
        out[(static_cast<size_t>(chunk.first) * n_heads + head) * DIM + row] =
            __float2bfloat16(output);
#pragma unroll
    for (int slot : chunk.to)
        if (slot != NO_SLOT) store_floats(state_in(slot), state);
}

static void forward(Device *device, Act *out, float *states, const Act *mixed, const Act *gates,
                    const DeltaNet *net, const Recurrence *recurrence) {
    CudaDevice *cuda = cuda_of(device);
    int n_chunks = recurrence->n_chunks - recurrence->n_decode;
    if (recurrence->n_decode)
        with_dim(cuda, net->heads, [&](auto dim) {
            constexpr int DIM = decltype(dim)::value;
            dim3 grid(recurrence->n_decode, net->heads.n_value, DIM * DIM / VECTOR / BLOCK_THREADS);
            CUDA_RUN(cuda, decode_kernel<DIM>, grid, BLOCK_THREADS, 0, bf16_of(out), states,
                     (Rule{bf16_of(mixed), bf16_of(gates), *net, *recurrence, nullptr}));
        });
    if (n_chunks == 0) return;
    Rule rule =
        prepare(cuda, delta_prepared_bytes(net->heads, n_chunks), mixed, gates, net, recurrence);
    if (rule.prepared) scan(cuda, bf16_of(out), nullptr, states, rule);
}

} // namespace delta

void cuda_install_delta_rule(Device *device) {
    device->delta_rule_forward = delta::forward;
    device->delta_rule_backward = delta::backward;
}
