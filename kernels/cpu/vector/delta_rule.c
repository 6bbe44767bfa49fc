/* delta_rule.c: the gated delta rule going forward, a token at a time. So a token's bits do not
 * depend on where chunks begin, and sampling and training agree exactly.
 *
 * The value columns of a state are independent. A head's state is stored in strips of them, each
 * [key_dim, its width], and a strip stays in the level-1 cache for a whole chunk. */
#include "kernels/cpu/vector/delta_net.h"
#include "kernels/cpu/vector/operations.h"

enum { STRIP_VECTORS = 2, STRIP = STRIP_VECTORS * LANES };

typedef struct {
    Vec parts[STRIP_VECTORS];
} StripRow;

/* With zeros from `width` on. */
ALWAYS_INLINE StripRow load_row(const float *from, int width) {
    StripRow row;
    UNROLLED for (int v = 0; v < STRIP_VECTORS; v++) row.parts[v] =
        width > v * LANES ? vec_load_n(from + (size_t)v * LANES, width - v * LANES) : vec_of(0);
    return row;
}

ALWAYS_INLINE void store_row(float *to, StripRow row, int width) {
    UNROLLED for (int v = 0; v < STRIP_VECTORS; v++) if (width > v * LANES)
        vec_store_n(to + (size_t)v * LANES, row.parts[v], width - v * LANES);
}

/* S' key, in the same order of additions as `update` makes it. */
ALWAYS_INLINE StripRow recall(const StripRow *state, const float *key, int key_dim) {
    StripRow recalled = {0};
    for (int i = 0; i < key_dim; i++)
        UNROLLED for (int v = 0; v < STRIP_VECTORS; v++) recalled.parts[v] =
            vec_fma(state[i].parts[v], vec_of(key[i]), recalled.parts[v]);
    return recalled;
}

/* S = decay S + key written'. Returns S' query, and sets *recalled = S' next_key. */
ALWAYS_INLINE StripRow update(StripRow *state, StripRow *recalled, StripRow written, float decay,
                              const float *query, const float *key, const float *next_key,
                              int key_dim) {
    StripRow out = {0}, next = {0};
    for (int i = 0; i < key_dim; i++) {
        Vec k = vec_of(key[i]), q = vec_of(query[i]), next_k = vec_of(next_key[i]);
        UNROLLED for (int v = 0; v < STRIP_VECTORS; v++) {
            Vec element = vec_fma(k, written.parts[v], state[i].parts[v] * decay);
            state[i].parts[v] = element;
            out.parts[v] = vec_fma(element, q, out.parts[v]);
            next.parts[v] = vec_fma(element, next_k, next.parts[v]);
        }
    }
    *recalled = next;
    return out;
}

/* One value head's work on a chunk. */
typedef struct {
    DeltaHeads heads;
    HeadRows rows;
    float *out;
    int n_tokens;
    float betas[CHUNK_TOKENS], decays[CHUNK_TOKENS];
} HeadChunk;

static void run_strip(StripRow *state, const HeadChunk *chunk, int column, int width) {
    HeadRows rows = chunk->rows;
    int key_dim = chunk->heads.key_dim;
    StripRow recalled = recall(state, rows.keys, key_dim);
    for (int t = 0; t < chunk->n_tokens; t++) {
        size_t at = t * rows.stride, next = t + 1 < chunk->n_tokens ? at + rows.stride : at;
        StripRow written = load_row(rows.values + at + column, width);
        UNROLLED for (int v = 0; v < STRIP_VECTORS; v++) written.parts[v] =
            vec_fma(recalled.parts[v], vec_of(-chunk->decays[t]), written.parts[v]) *
            chunk->betas[t];
        StripRow out = update(state, &recalled, written, chunk->decays[t], rows.queries + at,
                              rows.keys + at, rows.keys + next, key_dim);
        store_row(chunk->out + (size_t)t * delta_value_width(chunk->heads) + column, out, width);
    }
}

static void run_chunk(StripRow *carried, float *states, const HeadChunk *work,
                      const DeltaChunk *chunk, int head, bool carries) {
    DeltaHeads heads = work->heads;
    for (int column = 0; column < heads.value_dim; column += STRIP) {
        int width = min_int(STRIP, heads.value_dim - column);
        size_t strip = (size_t)column * heads.key_dim;
        /* A lone chunk, as in decoding, uses one strip's room again and again. */
        StripRow *state = carried + (carries ? strip / STRIP : 0);
        if (chunk->from == NO_SLOT) memset(state, 0, heads.key_dim * sizeof *state);
        for (size_t i = 0; chunk->from >= 0 && i < (size_t)heads.key_dim; i++)
            state[i] =
                load_row(state_at(states, heads, chunk->from, head) + strip + i * width, width);
        run_strip(state, work, column, width);
        for (const int32_t *to = chunk->to; to < chunk->to + 2; to++)
            for (size_t i = 0; *to != NO_SLOT && i < (size_t)heads.key_dim; i++)
                store_row(state_at(states, heads, *to, head) + strip + i * width, state[i], width);
    }
}

/* Threads share out the walks' value heads. */
static void delta_rule_forward(Device *device, Act *out, float *states, const Act *mixed,
                               const Act *gates, const DeltaNet *net,
                               const Recurrence *recurrence) {
    DeltaHeads heads = net->heads;
#pragma omp parallel for schedule(dynamic)                                                         \
    num_threads(cpu_team(device, recurrence->n_tokens *delta_state_size(heads) / 4))
    for (int task = 0; task < recurrence->n_walks * heads.n_value; task++) {
        int head = task % heads.n_value;
        const int32_t *walk = recurrence->walk_starts + task / heads.n_value;
        StripRow carried[MAX_DELTA_DIM * MAX_DELTA_DIM / STRIP];
        for (int c = walk[0]; c < walk[1]; c++) {
            const DeltaChunk *chunk = &recurrence->chunks[c];
            HeadChunk work = {.heads = heads,
                              .rows = head_rows(mixed, heads, head, chunk->first),
                              .out = row_at(out, chunk->first, delta_value_width(heads)) +
                                     (size_t)head * heads.value_dim,
                              .n_tokens = chunk->n_tokens};
            for (int t = 0; t < chunk->n_tokens; t++) {
                DeltaGate gate = gate_of(gates, net, head, chunk->first + t);
                work.betas[t] = gate.beta;
                work.decays[t] = decay_of(gate.log_decay);
            }
            run_chunk(carried, states, &work, chunk, head, walk[1] - walk[0] > 1);
        }
    }
}

static const char *check_delta_heads(Device *device, DeltaHeads heads) {
    (void)device;
    return max_int(heads.key_dim, heads.value_dim) > MAX_DELTA_DIM
               ? "the heads of linear attention may have a size of at most 256"
               : NULL;
}

void ISA(install_delta_rule)(Device *device) {
    device->check_delta_heads = check_delta_heads;
    device->delta_rule_forward = delta_rule_forward;
    device->delta_rule_backward = ISA(delta_rule_backward);
}
