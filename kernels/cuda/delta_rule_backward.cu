/* delta_rule_backward.cu: the gated delta rule going back. The forward scan is replayed, for U and
 * each chunk's first state. A scan in reverse makes dV and the gradient of each chunk's last state.
 * All chunks then make their other gradients at once. */
#include "kernels/cuda/delta_rule.cuh"
#include "kernels/cuda/sums.cuh"

namespace delta {

/* In the workspace, after what is prepared. */
struct Kept {
    bf16 *first_states, *last_gradients; /* [n_chunks, n_value, DIM, DIM], transposed */
    bf16 *writes;                        /* U: [n, n_value, DIM] */
    bf16 *head_grads;                    /* each value head's dQ and dK: [n, 2, n_value, DIM] */
    float *parts; /* [2, n_chunks, n_value padded]: for the log rates, and the step biases */
};

/* Overwrites the values of `dmixed` and kept.last_gradients. `sums` starts as zeros, and each
 * fork's slot gathers the gradients of the branches that start there. */
template <int DIM>
static __global__ void __launch_bounds__(BLOCK_THREADS)
    reverse_scan_kernel(bf16 *dmixed, float *sums, const bf16 *dout, Kept kept, Rule rule) {
    DYNAMIC_SHARED(ScanShared<DIM>, shared);
    const int32_t *walk = rule.recurrence.walk_starts + blockIdx.z;
    const Decays &decays = shared->prepared.decays;
    int head = blockIdx.y, n_heads = rule.net.heads.n_value;
    Tile<DIM> keys = {shared->rows.keys};
    State<DIM> dstate;
    dstate.clear();
    for (int c = walk[1] - 1; c >= walk[0]; c--) {
        DeltaChunk chunk = rule.recurrence.chunks[c];
        shared->fetch(rule, c, dout, own_token(chunk) * n_heads + head);
        if (chunk.to[0] != NO_SLOT)
            dstate.add_from(sums, static_cast<size_t>(chunk.to[0]) * n_heads + head);
        dstate.store(kept.last_gradients, rule.index(c, head));

        ByTokens doutputs, dwrites = {}, dvalues = {};
        add_row_products(dwrites, Operand<WARP_ROWS, DIM>(dstate), keys);
        scale_tokens(dwrites, decays.until);
        doutputs.for_each(
            [&](float &element, int r, int t) { element = __bfloat162float(shared->value(r, t)); });
        add_weighted_rows(dwrites, Operand<WARP_ROWS, C>(doutputs), Tile<C>{shared->prepared.p});
        float decay = decays.since[chunk.n_tokens - 1];
        dstate.for_each([&](float &element, int, int) { element *= decay; });
        scale_tokens(doutputs, decays.since);
        add_weighted_rows(dstate, Operand<WARP_ROWS, C>(doutputs), Tile<DIM>{shared->rows.queries});

        add_weighted_rows(dvalues, Operand<WARP_ROWS, C>(dwrites), Tile<C>{shared->prepared.t});
        shared->write(dmixed, rule.value_slot(own_token(chunk), head), dvalues, chunk);
        scale_tokens(dvalues, decays.since, -1.0f);
        add_weighted_rows(dstate, Operand<WARP_ROWS, C>(dvalues), keys);
        if (chunk.from >= 0)
            dstate.store(sums, static_cast<size_t>(chunk.from) * n_heads + head, true);
        if (chunk.from != CARRIED) dstate.clear();
    }
}

constexpr int BLOCK_WARPS = BLOCK_THREADS / WARP_LANES;

template <int DIM> struct GradientShared {
    QueriesAndKeys<DIM> rows;
    bf16 douts[C * DIM], dvalues[C * DIM]; /* and later, together, a state */
    bf16 writes[C * DIM];
    bf16 m[C * C], n[C * C];
    Decays decays;
    /* By token: the gradients of G through D's columns, for each warp's rows; of G through D's rows
     * and `since`; of the logarithm of `until`; and W . U. */
    float of_columns[BLOCK_WARPS][C], of_rows[C], of_until[C], of_beta[C];

    __device__ __forceinline__ Tile<DIM> fetch_state(const bf16 *states, size_t index) {
        constexpr int ROWS = DIM / BLOCK_WARPS;
        __syncthreads(); /* what the state replaces is in registers, and M and N are whole */
        Tile<DIM> state = {douts};
        copy_rows<ROWS>(state.from_row(warp_id() * ROWS), states + index * DIM * DIM,
                        warp_id() * ROWS + lane_id() % ROWS);
        await_fetches();
        return state;
    }
};
static_assert(sizeof(GradientShared<128>) + WARP_LANES * sizeof(float) <= MAX_SHARED_BYTES);

/* The chunk's token in a lane's row r. */
static __device__ __forceinline__ int token_of(int r) {
    return warp_id() * WARP_ROWS + ByTokens::row(r);
}

/* A lane's share of a sum for each of its two rows. */
struct RowSums {
    float own[2] = {};

    __device__ __forceinline__ void store(float *by_token) const {
#pragma unroll
        for (int r = 0; r < 2; r++) {
            float sum = over_lanes<Sum>(own[r], 4);
            if (lane_id() % 4 == 0) by_token[token_of(r)] = sum;
        }
    }

    /* Adds the products of the warp's rows of `x` and of a tile. */
    template <int DIM>
    __device__ __forceinline__ void add_dots(Fragment<WARP_ROWS, DIM> &x, bf16 *tile, float sign) {
        Operand<WARP_ROWS, DIM> rows(own_rows<DIM>(tile)); /* which is laid out as `x` is */
        x.for_each([&](const float &element, int r, int c) {
            float pair[2];
            widen_pair(pair, rows.blocks[0][c / 4][c / 2 % 2 * 2 + r]);
            own[r] += sign * element * pair[c % 2];
        });
    }
};

template <int DIM>
static __device__ __forceinline__ void scale_rows(Fragment<WARP_ROWS, DIM> &x, const float *factors,
                                                  float sign) {
    x.for_each([&](float &element, int r, int) { element *= sign * factors[token_of(r)]; });
}

/* Fills M, N, `of_columns` and `of_beta`, and adds D's rows to `of_rows`. */
template <int DIM>
static __device__ __forceinline__ void find_squares(GradientShared<DIM> *shared, RowSums &of_rows,
                                                    int n_tokens) {
    Tile<DIM> writes = {shared->writes}, keys = {shared->rows.keys};
    auto m = row_products<WARP_ROWS, C>(own_rows<DIM>(shared->douts), writes);
    auto n = row_products<WARP_ROWS, C>(own_rows<DIM>(shared->dvalues), writes);
    auto terms = row_products<WARP_ROWS, C>(own_rows<DIM>(shared->rows.queries), keys);
    auto kk = row_products<WARP_ROWS, C>(own_rows<DIM>(shared->rows.keys), keys);
    terms.for_each([&](float &term, int r, int c) {
        int i = token_of(r), j = terms.column(c);
        float decay = shared->decays.between(i, j, n_tokens);
        if (i == j) shared->of_beta[i] = n.at(r, c);
        m.at(r, c) *= decay;
        n.at(r, c) *= j < i ? -decay : 0.0f;
        term = j < i ? term * m.at(r, c) + kk.at(r, c) * n.at(r, c) : 0.0f;
        of_rows.own[r] += term;
    });
    put_rows(own_rows<C>(shared->m), m);
    put_rows(own_rows<C>(shared->n), n);
#pragma unroll
    for (int c = 0; c < ByTokens::OWN_COLUMNS; c++) {
        float sum = terms.at(0, c) + terms.at(1, c);
        for (int distance = 4; distance < WARP_LANES; distance *= 2)
            sum += __shfl_xor_sync(ALL_LANES, sum, distance);
        if (lane_id() < 4) shared->of_columns[warp_id()][terms.column(c)] = sum;
    }
}

/* Overwrites the chunk's b and a in `dgates`, and its parts. `of_decay` is the gradient of the
 * logarithm of the whole chunk's decay. Each of the first C threads takes a token. */
template <int DIM>
static __device__ __forceinline__ void
write_gates(bf16 *dgates, const Kept &kept, const GradientShared<DIM> *shared, const Rule &rule,
            const DeltaChunk &chunk, float of_decay) {
    DeltaHeads heads = rule.net.heads;
    int t = threadIdx.x, head = blockIdx.y, n_padded = round_up(heads.n_value, 8);
    int n_cleared = head == heads.n_value - 1 ? n_padded - heads.n_value : 0;
    float of_rate = 0.0f, of_step = 0.0f;
    if (t < chunk.n_tokens) {
        float of_log = of_decay;
        for (int i = 0; i < chunk.n_tokens; i++) {
            float of_columns = 0.0f;
#pragma unroll
            for (const float *warp_sums : shared->of_columns) of_columns += warp_sums[i];
            of_log += i < t ? shared->of_until[i] : shared->of_rows[i] - of_columns;
        }
        DeltaGate gate = rule.gate(chunk.first + t, head);
        of_rate = of_log * gate.log_decay, of_step = of_log * gate.slope;
        bf16 *b = dgates + rule.gate_at(chunk.first + t, head) + delta_b_column(heads),
             *a = b + n_padded;
        *b = __float2bfloat16((1.0f - gate.beta) / gate.beta * shared->of_beta[t]);
        *a = __float2bfloat16(of_step);
        for (int i = 1; i <= n_cleared; i++) a[i] = b[i] = __float2bfloat16(0.0f);
    }
    of_rate = over_block<Sum>(of_rate), of_step = over_block<Sum>(of_step);
    if (t > n_cleared) return;
    float *part = kept.parts + size_t{blockIdx.x} * n_padded + head + t;
    part[0] = t ? 0.0f : of_rate;
    part[size_t{gridDim.x} * n_padded] = t ? 0.0f : of_step;
}

/* A thread's share of a chunk's first state times the gradient of its last. */
template <int DIM>
static __device__ __forceinline__ float dot_states(const Kept &kept, size_t index) {
    float sum = 0.0f;
    for (size_t i = index * DIM * DIM + first_vector(); i < (index + 1) * DIM * DIM;
         i += block_span())
        sum += total(load_floats(kept.first_states + i) * load_floats(kept.last_gradients + i));
    return sum;
}

/* Overwrites kept.head_grads, kept.parts, and b and a of `dgates`. On a chunk_grid, with WARP_ROWS
 * tokens to a warp. */
template <int DIM>
static __global__ void __launch_bounds__(BLOCK_THREADS)
    gradient_kernel(bf16 *dgates, const bf16 *dmixed, const bf16 *dout, Kept kept, Rule rule) {
    DYNAMIC_SHARED(GradientShared<DIM>, shared);
    DeltaChunk chunk = rule.recurrence.chunks[blockIdx.x];
    const Decays &decays = shared->decays;
    int head = blockIdx.y, n_heads = rule.net.heads.n_value, token = own_token(chunk);
    size_t index = rule.index(blockIdx.x, head);
    shared->rows.fetch(rule, chunk, head);
    copy_rows<WARP_ROWS>(own_rows<DIM>(shared->douts), dout, token * n_heads + head);
    copy_rows<WARP_ROWS>(own_rows<DIM>(shared->dvalues), dmixed, rule.value_slot(token, head));
    copy_rows<WARP_ROWS>(own_rows<DIM>(shared->writes), kept.writes, token * n_heads + head);
    fetch_whole(&shared->decays, &rule.prepared[index].decays);
    await_fetches();

    RowSums of_rows, of_until;
    find_squares(shared, of_rows, chunk.n_tokens);
    Operand<WARP_ROWS, DIM> douts(own_rows<DIM>(shared->douts)),
        dvalues(own_rows<DIM>(shared->dvalues));
    Tile<DIM> state = shared->fetch_state(kept.first_states, index);
    Tile<DIM> keys = {shared->rows.keys}, scratch = own_rows<DIM>(shared->writes);
    int slot = own_row() < chunk.n_tokens ? 2 * token * n_heads + head : -1;

    Fragment<WARP_ROWS, DIM> grads = {};
    add_weighted_rows(grads, douts, state);
    scale_rows(grads, decays.since, 1.0f);
    of_rows.add_dots(grads, shared->rows.queries, 1.0f);
    add_weighted_rows(grads, Operand<WARP_ROWS, C>(own_rows<C>(shared->m)), keys);
    store_rows(kept.head_grads, slot, grads, scratch);
    __syncwarp(); /* U comes again, since it would not fit in registers meanwhile */
    copy_rows<WARP_ROWS>(scratch, kept.writes, token * n_heads + head);

    grads = {};
    add_weighted_rows(grads, dvalues, state);
    scale_rows(grads, decays.since, -1.0f);
    of_until.add_dots(grads, shared->rows.keys, -1.0f);
    of_rows.own[0] -= of_until.own[0], of_rows.own[1] -= of_until.own[1];
    of_rows.store(shared->of_rows);
    state = shared->fetch_state(kept.last_gradients, index);
    Operand<WARP_ROWS, DIM> writes(scratch);
    writes.scale_rows([&](int r) { return decays.until[token_of(r)]; });
    add_weighted_rows(grads, writes, state);
    of_until.add_dots(grads, shared->rows.keys, 1.0f);
    of_until.store(shared->of_until);
    add_weighted_rows(grads, Operand<WARP_ROWS, C>(Transposed{shared->m, warp_id()}),
                      Tile<DIM>{shared->rows.queries});
    add_weighted_rows(grads, Operand<WARP_ROWS, C>(Transposed{shared->n, warp_id()}), keys);
    add_weighted_rows(grads, Operand<WARP_ROWS, C>(own_rows<C>(shared->n)), keys);
    store_rows(kept.head_grads, slot < 0 ? slot : slot + n_heads, grads, scratch);

    float along =
        over_block<Sum>(dot_states<DIM>(kept, index)); /* whose barriers also follow those stores */
    write_gates(dgates, kept, shared, rule, chunk, along * decays.since[chunk.n_tokens - 1]);
}

static Kept lay_out(const Rule &rule) {
    DeltaHeads heads = rule.net.heads;
    size_t n_chunks = rule.recurrence.n_chunks;
    size_t n_states = n_chunks * delta_state_size(heads);
    size_t n_values = static_cast<size_t>(rule.recurrence.n_tokens) * delta_value_width(heads);
    auto *states = reinterpret_cast<bf16 *>(rule.prepared + n_chunks * heads.n_value);
    bf16 *writes = states + 2 * n_states;
    return {states, states + n_states, writes, writes + n_values,
            reinterpret_cast<float *>(writes + 3 * n_values)};
}

void backward(Device *device, Act *dmixed, Act *dgates, float *states, const Act *dout,
              const Act *mixed, const Act *gates, const DeltaNet *net,
              const Recurrence *recurrence) {
    CudaDevice *cuda = cuda_of(device);
    DeltaHeads heads = net->heads;
    int n = recurrence->n_tokens, n_chunks = recurrence->n_chunks,
        n_padded = round_up(heads.n_value, 8);
    Rule rule =
        prepare(cuda, delta_backward_bytes(heads, n, n_chunks), mixed, gates, net, recurrence);
    if (!rule.prepared) return;
    Kept kept = lay_out(rule);
    scan(cuda, kept.writes, kept.first_states, states, rule);
    if (recurrence->n_slots)
        device->zero(device, states,
                     recurrence->n_slots * delta_state_size(heads) * sizeof *states);
    with_dim(cuda, heads, [&](auto dim) {
        constexpr int DIM = decltype(dim)::value;
        if (!allow_shared(cuda, reverse_scan_kernel<DIM>, sizeof(ScanShared<DIM>)) ||
            !allow_shared(cuda, gradient_kernel<DIM>, sizeof(GradientShared<DIM>)))
            return;
        CUDA_RUN(cuda, reverse_scan_kernel<DIM>, scan_grid(rule), BLOCK_THREADS,
                 sizeof(ScanShared<DIM>), bf16_of(dmixed), states, bf16_of(dout), kept, rule);
        CUDA_RUN(cuda, gradient_kernel<DIM>, chunk_grid(rule), BLOCK_THREADS,
                 sizeof(GradientShared<DIM>), bf16_of(dgates), bf16_of(dmixed), bf16_of(dout), kept,
                 rule);
    });
    sum_groups(cuda, bf16_of(dmixed), delta_qkv_width(heads), kept.head_grads,
               {heads.n_value, heads.n_key, heads.key_dim}, n);
    if (!net->dlog_rates) return;
    add_parts(cuda, net->dlog_rates, kept.parts, n_chunks, n_padded);
    add_parts(cuda, net->dstep_bias, kept.parts + static_cast<size_t>(n_chunks) * n_padded,
              n_chunks, n_padded);
}

} // namespace delta
