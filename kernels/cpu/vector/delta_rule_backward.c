/* delta_rule_backward.c: the gated delta rule going back, as matrix products over chunks.
 *
 * In a chunk that starts from the state S [key_dim, value_dim], let G be the running sum of the log
 * decays, D_ij = e^(G_i - G_j) for j <= i and otherwise 0, since = e^G, and until = e^(G_last - G).
 * Vectors scale rows, and * is elementwise. With A = beta (D * K K') below the diagonal:
 *
 *     U = (I + A)^-1 beta (V - since K S)        what each token writes
 *     O = since Q S + P U, with P = D * Q K'
 *     S_next = since_last S + K' (until U)
 *
 * Going back, with X = (I + A')^-1 (P' dO + until K dS_next):
 *
 *     dV = W = beta X                  M = D * dO U'            N = -D * W U' below the diagonal
 *     dQ = since dO S' + M K           dK = M' Q + (N + N') K - since W S' + until U dS_next'
 *     dS = since_last dS_next + Q' (since dO) - K' (since W)                  db = (1 - beta) X . U
 *
 * A log decay has the gradient of every factor D, since or until that spans its token. */
#include <omp.h>

#include "kernels/cpu/vector/delta_net.h"
#include "kernels/cpu/vector/gemm.h"
#include "kernels/cpu/vector/operations.h"

enum { C = CHUNK_TOKENS };

typedef struct {
    float *data;
    int n_rows, n_columns;
    size_t stride;
    bool is_transposed; /* for the left factor of a product; the counts are after that */
} View;

static View view_of(const float *data, int n_rows, int n_columns, size_t stride) {
    return (View){(float *)data, n_rows, n_columns, stride, false};
}

static View flipped(View a) { return (View){a.data, a.n_columns, a.n_rows, a.stride, true}; }

static float *row_of(View a, int row) { return a.data + row * a.stride; }

/* c = scale a b, added to c if `accumulate`. */
static void multiply(View c, View a, View b, float scale, bool accumulate) {
    gemm_run(&(Gemm){.n_rows = c.n_rows,
                     .n_columns = c.n_columns,
                     .depth = a.n_columns,
                     .c = c.data,
                     .c_stride = c.stride,
                     .addend = accumulate ? c.data : NULL,
                     .scale = scale,
                     .a = a.data,
                     .a_stride = a.stride,
                     .a_transposed = a.is_transposed,
                     .b = b.data,
                     .b_stride = b.stride});
}

static void scale_rows(View to, View from, const float *factors) {
    for (int i = 0; i < to.n_rows; i++)
        floats_scale(row_of(to, i), row_of(from, i), factors[i], to.n_columns);
}

/* One thread's memory. The views have the size of the chunk in hand. */
typedef struct {
    float *first_states; /* of each chunk of a walk */
    float *dstate, *transposed;
    View q, k, v, dout; /* copies, whose rows do not fall in one set of the cache */
    View u, x, by_values, by_keys;
    View d, a, kk, qk, m, n;
    int n_tokens;
    DeltaGate gates[C];
    float since[C], until[C];
} Work;

/* Each array has a vector to spare, for a product or a transposition that reads on. */
static View alloc_view(Bump *bump, int width) {
    int stride = round_up(width, LANES) + LANES;
    return view_of(bump_floats(bump, C, stride), C, width, stride);
}

static void alloc_work(Work *work, Bump *bump, DeltaHeads heads, int n_chunks) {
    int widest = round_up(max_int(C, max_int(heads.key_dim, heads.value_dim)), LANES);
    work->first_states = bump_floats(bump, n_chunks, (size_t)heads.key_dim * heads.value_dim);
    work->dstate = bump_floats(bump, heads.key_dim, heads.value_dim);
    work->transposed = bump_floats(bump, widest, widest + LANES);
    View *by_keys[] = {&work->q, &work->k, &work->by_keys};
    View *by_values[] = {&work->v, &work->dout, &work->u, &work->x, &work->by_values};
    View *squares[] = {&work->d, &work->a, &work->kk, &work->qk, &work->m, &work->n};
    for (int i = 0; i < 3; i++) *by_keys[i] = alloc_view(bump, heads.key_dim);
    for (int i = 0; i < 5; i++) *by_values[i] = alloc_view(bump, heads.value_dim);
    for (int i = 0; i < 6; i++) *squares[i] = alloc_view(bump, C);
}

static void resize(Work *work, int n) {
    work->n_tokens = n;
    work->q.n_rows = work->k.n_rows = work->v.n_rows = work->dout.n_rows = work->u.n_rows =
        work->x.n_rows = work->by_values.n_rows = work->by_keys.n_rows = n;
    View *squares[] = {&work->d, &work->a, &work->kk, &work->qk, &work->m, &work->n};
    for (int i = 0; i < 6; i++) squares[i]->n_rows = squares[i]->n_columns = n;
}

/* For a right factor. It lasts until the next call. */
static View transpose(const Work *work, View a) {
    int stride = round_up(a.n_rows, LANES) + LANES;
    floats_transpose(work->transposed, stride, a.data, a.stride, a.n_rows, a.n_columns);
    return view_of(work->transposed, a.n_columns, a.n_rows, stride);
}

static void copy_rows(View to, const float *from, size_t stride) {
    for (int i = 0; i < to.n_rows; i++) floats_copy(row_of(to, i), from + i * stride, to.n_columns);
}

/* The operands of the whole operation. */
typedef struct {
    Act *dmixed, *dgates;
    float *states;
    const Act *dout, *mixed, *gates;
    const DeltaNet *net;
} Operands;

/* Products of decays keep their relative precision, which differences of G would lose. */
static void read_gates(Work *work, const Operands *in, const DeltaChunk *chunk, int head) {
    const float negligible = 1e-18f;
    int n = chunk->n_tokens;
    for (int i = 0; i < n; i++) {
        work->gates[i] = gate_of(in->gates, in->net, head, chunk->first + i);
        float decay = decay_of(work->gates[i].log_decay), *row = row_of(work->d, i);
        float since = decay * (i ? work->since[i - 1] : 1.0f);
        work->since[i] = since < negligible ? 0.0f : since;
        for (int j = 0; j < C; j += LANES) {
            Vec product = i ? vec_load(row - work->d.stride + j) * decay : vec_of(0);
            vec_store(row + j, vec_select(product < negligible, vec_of(0), product));
        }
        row[i] = 1.0f;
    }
    memcpy(work->until, row_of(work->d, n - 1), sizeof work->until);
}

/* Fills k, d, a, kk and u. */
static void find_writes(Work *work, const Operands *in, const DeltaChunk *chunk, int head,
                        View state) {
    HeadRows rows = head_rows(in->mixed, in->net->heads, head, chunk->first);
    resize(work, chunk->n_tokens);
    read_gates(work, in, chunk, head);
    copy_rows(work->k, rows.keys, rows.stride);
    copy_rows(work->v, rows.values, rows.stride);
    multiply(work->kk, work->k, transpose(work, work->k), 1.0f, false);
    multiply(work->u, work->k, state, 1.0f, false);
    int width = work->u.n_columns;
    for (int i = 0; i < work->n_tokens; i++) {
        float beta = work->gates[i].beta, *u = row_of(work->u, i), *a = row_of(work->a, i);
        for (int j = 0; j < i; j++) a[j] = beta * row_of(work->d, i)[j] * row_of(work->kk, i)[j];
        floats_scale(u, u, -beta * work->since[i], width);
        floats_add(u, row_of(work->v, i), beta, width);
        if (i) multiply(view_of(u, 1, width, 0), view_of(a, 1, i, 0), work->u, -1.0f, true);
    }
}

static View state_view(const float *state, DeltaHeads heads) {
    return view_of(state, heads.key_dim, heads.value_dim, heads.value_dim);
}

/* Fills `first_states`. In a tree every slot is read by a later chunk of the walk. */
static void replay_walk(Work *work, const Operands *in, const DeltaChunk *chunks, int n_chunks,
                        int head) {
    DeltaHeads heads = in->net->heads;
    int size = heads.key_dim * heads.value_dim;
    for (int c = 0; c < n_chunks; c++) {
        const DeltaChunk *chunk = &chunks[c];
        float *first = work->first_states + (size_t)c * size;
        if (chunk->from == NO_SLOT) memset(first, 0, size * sizeof *first);
        if (chunk->from >= 0)
            floats_copy(first, state_at(in->states, heads, chunk->from, head), size);
        if (c + 1 == n_chunks || chunks[c + 1].from != CARRIED) continue; /* a leaf */
        find_writes(work, in, chunk, head, state_view(first, heads));
        floats_scale(first + size, first, work->since[chunk->n_tokens - 1], size);
        scale_rows(work->by_values, work->u, work->until);
        multiply(state_view(first + size, heads), flipped(work->k), work->by_values, 1.0f, true);
        if (chunk->to[0] != NO_SLOT)
            floats_copy(state_at(in->states, heads, chunk->to[0], head), first + size, size);
    }
}

/* to = scale D * from, with zeros on the diagonal too if `is_strict`. */
static void decay_square(const Work *work, View to, View from, float scale, bool is_strict) {
    for (int i = 0; i < work->n_tokens; i++) {
        for (int j = 0; j < work->n_tokens; j++)
            row_of(to, i)[j] = scale * row_of(work->d, i)[j] * row_of(from, i)[j];
        if (is_strict) row_of(to, i)[i] = 0.0f;
    }
}

/* Fills qk and x. */
static void find_write_gradients(Work *work, View dstate) {
    int n = work->n_tokens, width = work->x.n_columns;
    multiply(work->qk, work->q, transpose(work, work->k), 1.0f, false);
    decay_square(work, work->m, work->qk, 1.0f, false);
    multiply(work->x, work->k, dstate, 1.0f, false);
    scale_rows(work->x, work->x, work->until);
    multiply(work->x, flipped(work->m), work->dout, 1.0f, true);
    for (int i = n - 2; i >= 0; i--)
        multiply(view_of(row_of(work->x, i), 1, width, 0),
                 flipped(view_of(row_of(work->a, i + 1) + i, n - 1 - i, 1, work->a.stride)),
                 view_of(row_of(work->x, i + 1), n - 1 - i, width, work->x.stride), -1.0f, true);
}

/* Adds factors (left right') to `sum`. Its rows' products with those of `own` go to `dots`. */
static void add_state_term(const Work *work, View sum, float *dots, View left, View right,
                           const float *factors, float sign, View own) {
    multiply(work->by_keys, left, right, sign, false);
    for (int i = 0; i < work->n_tokens; i++) {
        const float *row = row_of(work->by_keys, i);
        dots[i] += factors[i] * floats_dot(row, row_of(own, i), own.n_columns);
        floats_add(row_of(sum, i), row, factors[i], sum.n_columns);
    }
}

/* `of_since` and `of_until` are the gradients of the logarithms of those factors. */
static void find_log_decay_gradients(const Work *work, float *dlogs, const float *of_since,
                                     const float *of_until) {
    int n = work->n_tokens;
    float from_here[C] = {0}, after = 0.0f, before = 0.0f; /* from_here[j] sums rows from t on */
    for (int t = n - 1; t >= 0; t--) {
        float spanning = 0.0f;
        for (int j = 0; j < t; j++) {
            from_here[j] += row_of(work->m, t)[j] * row_of(work->qk, t)[j] +
                            row_of(work->n, t)[j] * row_of(work->kk, t)[j];
            spanning += from_here[j];
        }
        after += of_since[t];
        dlogs[t] = spanning + after;
    }
    for (int t = 0; t < n; t++) {
        dlogs[t] += before;
        before += of_until[t];
    }
}

/* What one value head adds to the gradients of its log rate and its step bias. */
typedef struct {
    double log_rate, step_bias;
} HeadSums;

/* Turns work->dstate from the gradient of the chunk's last state into that of its first. dQ and dK
 * accumulate. */
static void chunk_backward(Work *work, HeadSums *sums, const Operands *in, const DeltaChunk *chunk,
                           int head, View state) {
    DeltaHeads heads = in->net->heads;
    int n = chunk->n_tokens, size = heads.key_dim * heads.value_dim;
    HeadRows rows = head_rows(in->mixed, heads, head, chunk->first);
    HeadRows out = head_rows(in->dmixed, heads, head, chunk->first);
    View dq = view_of(out.queries, n, heads.key_dim, out.stride), dk = dq;
    View dstate = state_view(work->dstate, heads), w = work->x;
    float *dgates = row_at(in->dgates, chunk->first, delta_gates_width(heads)) + head;
    size_t gates_stride = delta_gates_width(heads), dout_stride = delta_value_width(heads);
    dk.data = out.keys;

    find_writes(work, in, chunk, head, state);
    copy_rows(work->q, rows.queries, rows.stride);
    copy_rows(work->dout,
              row_at(in->dout, chunk->first, dout_stride) + (size_t)head * heads.value_dim,
              dout_stride);
    find_write_gradients(work, dstate);
    for (int i = 0; i < n; i++) {
        float beta = work->gates[i].beta, *x = row_of(work->x, i);
        dgates[i * gates_stride + delta_b_column(heads)] =
            (1.0f - beta) * floats_dot(x, row_of(work->u, i), heads.value_dim);
        floats_scale(x, x, beta, heads.value_dim);
        floats_copy(out.values + i * out.stride, x, heads.value_dim);
    }

    View u_t = transpose(work, work->u);
    multiply(work->m, work->dout, u_t, 1.0f, false);
    multiply(work->n, w, u_t, 1.0f, false);
    decay_square(work, work->m, work->m, 1.0f, false);
    decay_square(work, work->n, work->n, -1.0f, true);

    float of_since[C] = {0}, of_until[C] = {0}, dlogs[C];
    View state_t = transpose(work, state);
    add_state_term(work, dq, of_since, work->dout, state_t, work->since, 1.0f, work->q);
    add_state_term(work, dk, of_since, w, state_t, work->since, -1.0f, work->k);
    add_state_term(work, dk, of_until, work->u, transpose(work, dstate), work->until, 1.0f,
                   work->k);
    of_since[n - 1] += work->since[n - 1] * floats_dot(state.data, dstate.data, size);
    find_log_decay_gradients(work, dlogs, of_since, of_until);
    for (int i = 0; i < n; i++) {
        float da = dlogs[i] * work->gates[i].slope;
        dgates[i * gates_stride + delta_a_column(heads)] = da;
        sums->log_rate += dlogs[i] * work->gates[i].log_decay;
        sums->step_bias += da;
        for (int j = 0; j < i; j++) row_of(work->n, j)[i] = row_of(work->n, i)[j];
    }
    multiply(dq, work->m, work->k, 1.0f, true);
    multiply(dk, flipped(work->m), work->q, 1.0f, true);
    multiply(dk, work->n, work->k, 1.0f, true);

    floats_scale(dstate.data, dstate.data, work->since[n - 1], size);
    scale_rows(work->by_values, work->dout, work->since);
    multiply(dstate, flipped(work->q), work->by_values, 1.0f, true);
    scale_rows(work->by_values, w, work->since);
    multiply(dstate, flipped(work->k), work->by_values, -1.0f, true);
}

/* After the replay, a fork's slot sums the gradients from the branches that start there. */
static HeadSums walk_backward(Work *work, const Operands *in, const DeltaChunk *chunks,
                              int n_chunks, int head) {
    DeltaHeads heads = in->net->heads;
    int size = heads.key_dim * heads.value_dim;
    HeadSums sums = {0};
    replay_walk(work, in, chunks, n_chunks, head);
    for (int c = 0; c < n_chunks; c++)
        if (chunks[c].to[0] != NO_SLOT)
            memset(state_at(in->states, heads, chunks[c].to[0], head), 0, size * sizeof(float));
    for (int c = n_chunks - 1; c >= 0; c--) {
        const DeltaChunk *chunk = &chunks[c];
        if (c + 1 == n_chunks || chunks[c + 1].from != CARRIED)
            memset(work->dstate, 0, size * sizeof *work->dstate);
        if (chunk->to[0] != NO_SLOT)
            floats_add(work->dstate, state_at(in->states, heads, chunk->to[0], head), 1.0f, size);
        chunk_backward(work, &sums, in, chunk, head,
                       state_view(work->first_states + (size_t)c * size, heads));
        if (chunk->from >= 0)
            floats_add(state_at(in->states, heads, chunk->from, head), work->dstate, 1.0f, size);
    }
    return sums;
}

typedef struct {
    HeadSums *sums; /* [n_walks, n_value] */
    Bump threads;   /* the first thread's part; each of the others follows the last */
} Scratch;

static Scratch alloc_scratch(Bump *bump, Device *device, DeltaHeads heads, int n_chunks) {
    Work work;
    Bump counter = {0};
    alloc_work(&work, &counter, heads, n_chunks);
    Scratch scratch = {bump_alloc(bump, sizeof(HeadSums) * n_chunks * heads.n_value),
                       {.capacity_bytes = counter.used_bytes}};
    scratch.threads.memory = bump_alloc(bump, counter.used_bytes * cpu_of(device)->n_threads);
    return scratch;
}

size_t ISA(delta_rule_workspace_bytes)(Device *device, const Workload *workload) {
    Bump counter = {0};
    if (workload->max_backward_chunks)
        alloc_scratch(&counter, device, workload->delta_heads, workload->max_backward_chunks);
    return counter.used_bytes;
}

/* Threads share out the walks' key heads, since a group of value heads adds to one dQ and dK. */
void ISA(delta_rule_backward)(Device *device, Act *dmixed, Act *dgates, float *states,
                              const Act *dout, const Act *mixed, const Act *gates,
                              const DeltaNet *net, const Recurrence *recurrence) {
    DeltaHeads heads = net->heads;
    Operands in = {dmixed, dgates, states, dout, mixed, gates, net};
    Bump workspace = cpu_workspace(device);
    Scratch scratch = alloc_scratch(&workspace, device, heads, recurrence->n_chunks);
    int group = heads.n_value / heads.n_key, gates_width = delta_gates_width(heads);
#pragma omp parallel num_threads(cpu_team(device, recurrence->n_tokens *delta_state_size(heads)))
    {
        Work work;
        Bump own = scratch.threads;
        own.memory += omp_get_thread_num() * own.capacity_bytes;
        alloc_work(&work, &own, heads, recurrence->n_chunks);
#pragma omp for
        for (int t = 0; t < recurrence->n_tokens; t++) {
            memset(row_at(dmixed, t, delta_qkv_width(heads)), 0,
                   2 * sizeof(float) * delta_key_width(heads));
            memset(row_at(dgates, t, gates_width) + delta_b_column(heads), 0,
                   sizeof(float) * (gates_width - delta_b_column(heads)));
        }
#pragma omp for schedule(dynamic) nowait
        for (int task = 0; task < recurrence->n_walks * heads.n_key; task++) {
            const int32_t *walk = recurrence->walk_starts + task / heads.n_key;
            for (int member = 0; member < group; member++)
                scratch.sums[task * group + member] =
                    walk_backward(&work, &in, recurrence->chunks + walk[0], walk[1] - walk[0],
                                  task % heads.n_key * group + member);
        }
    }
    for (int i = 0; net->dlog_rates && i < recurrence->n_walks * heads.n_value; i++) {
        net->dlog_rates[i % heads.n_value] += (float)scratch.sums[i].log_rate;
        net->dstep_bias[i % heads.n_value] += (float)scratch.sums[i].step_bias;
    }
}
