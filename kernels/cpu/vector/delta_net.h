/* delta_net.h: what the files of Gated DeltaNet's kernels share. */
#ifndef KERNELS_CPU_VECTOR_DELTA_NET_H
#define KERNELS_CPU_VECTOR_DELTA_NET_H
#include "kernels/cpu/vector/rows.h"
#include "kernels/formulas.h"

enum { MAX_DELTA_DIM = 256 };

/* One value head's part of the rows of `mixed`, or of its gradient, from some token on. */
typedef struct {
    float *queries, *keys, *values;
    size_t stride;
} HeadRows;

static inline HeadRows head_rows(const Act *mixed, DeltaHeads heads, int head, int token) {
    size_t width = delta_qkv_width(heads), key_width = delta_key_width(heads);
    size_t key_head = head / (heads.n_value / heads.n_key);
    float *row = row_at(mixed, token, width), *queries = row + key_head * heads.key_dim;
    return (HeadRows){queries, queries + key_width,
                      row + 2 * key_width + (size_t)head * heads.value_dim, width};
}

static inline DeltaGate gate_of(const Act *gates, const DeltaNet *net, int head, int token) {
    const float *row = row_at(gates, token, delta_gates_width(net->heads)) + head;
    return delta_gate(row[delta_b_column(net->heads)], row[delta_a_column(net->heads)], net, head);
}

/* A decay too small to show in any sum is 0, since subnormal products are slow. */
static inline float decay_of(float log_decay) {
    return log_decay < -40.0f ? 0.0f : expf(log_decay);
}

static inline float *state_at(float *states, DeltaHeads heads, int slot, int head) {
    return states + slot * delta_state_size(heads) + (size_t)head * heads.key_dim * heads.value_dim;
}

void ISA(delta_rule_backward)(Device *device, Act *dmixed, Act *dgates, float *states,
                              const Act *dout, const Act *mixed, const Act *gates,
                              const DeltaNet *net, const Recurrence *recurrence);

#endif
