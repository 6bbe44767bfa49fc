/* costs.h: the arithmetic and memory traffic of each kernel that the CUDA back end launches for an
 * operation, in the order of the launches. The stand-in for cuBLAS reports its own.
 *
 * A multiply-add is two FLOPs, and only products have any. A kernel reads or writes each operand
 * once, attention computes no masked pair, and the partial sums of a split product are free. So
 * these are lower bounds, but for small arrays that a GPU would find in its cache. */
#ifndef TESTS_COUNTING_COSTS_H
#define TESTS_COUNTING_COSTS_H
#include <algorithm>

#include "kernels/cuda/sizes.h"
#include "kernels/fused.h"

namespace counting {

struct Cost {
    double flops, bytes;
};

/* The meter's. Called once for each kernel. */
void charge(Cost cost);

inline Cost operator+(Cost a, Cost b) { return {a.flops + b.flops, a.bytes + b.bytes}; }

/* Of `n` rows of bf16. A float counts as two. */
inline Cost moving(double n, double width) { return {0, 2 * n * width}; }

/* Linear layers. A NULL LoRA costs nothing. */

/* A product of `n` rows with one of the factors: that factor, and the narrow side's rows. */
inline Cost with_factor(const Lora *lora, int n, double n_weights) {
    return Cost{2 * n * n_weights, 2 * n_weights} + moving(n, lora_hidden_width(lora));
}

inline Cost with_a(const Lora *lora, int n) {
    return lora ? with_factor(lora, n, 1.0 * lora_hidden_width(lora) * lora->n_in) : Cost{};
}

inline Cost with_b(const Lora *lora, int n) {
    return lora ? with_factor(lora, n, 1.0 * lora->n_out * padded_rank(lora)) : Cost{};
}

inline void shrink_forward(const Device *device, const Lora *lora, int n) {
    if (!lora) return;
    charge(with_a(lora, n) + moving(n, lora->n_in));
    if (!fuses_lora(device, lora)) charge({});
}

inline void shrink_normed(const Device *device, const Lora *lora, int n, int width) {
    if (n > FEW_ROWS)
        shrink_forward(device, lora, n); /* after rmsnorm_forward, which is charged by itself */
    else
        charge(with_a(lora, n) + moving(n, 2 * width));
}

inline void shrink_backward(const Device *device, const Lora *lora, int n) {
    charge(with_b(lora, n) + moving(n, lora->n_out));
    for (int i = 1; !fuses_lora(device, lora) && i < 2 * lora->n_parts; i++) charge({});
}

inline void finish_forward(const Linear *linear, const Lora *lora, bool has_residual, int n) {
    int n_out = linear->weight.n_out;
    if (has_residual || linear->bias)
        charge(with_b(lora, n) + moving(n, (has_residual ? 4 : 3) * n_out));
    else if (lora)
        charge(with_b(lora, n) + moving(n, n_out));
}

inline void add_product(const Linear *linear, bool in_place, int n) {
    if (!in_place) charge(moving(n, 2 * linear->weight.n_out));
}

inline void folded_forward(const Linear *linear, const Lora *lora, bool in_place, int n) {
    charge(moving(n + linear->weight.n_out, FOLD_COLUMNS + (lora ? padded_rank(lora) : 0)));
    add_product(linear, in_place, n);
}

inline void linear_forward(const Device *device, const Linear *linear, const Lora *lora,
                           const Act *y, const Act *residual, int n) {
    if (!residual || !folds_linear(device, linear, lora)) {
        shrink_forward(device, lora, n);
        finish_forward(linear, lora, residual, n);
    } else if (lora) {
        charge(with_a(lora, n) + moving(n, 2 * lora->n_in));
        folded_forward(linear, lora, y == residual, n);
    } else {
        add_product(linear, y == residual, n);
    }
}

inline void lora_gradients(const Lora *lora, int n) {
    charge(with_a(lora, n) + with_b(lora, n) + moving(n, lora->n_in + lora->n_out));
    charge(moving(4, factor_elements(lora)));
}

inline void finish_backward(const Lora *lora, bool has_dx, int n) {
    lora_gradients(lora, n);
    if (has_dx) charge(with_a(lora, n) + moving(n, lora->n_in));
}

inline void mlp_forward(const Device *device, const Mlp *mlp, const Act *y, const Act *x, int n) {
    const Lora *gate_up = mlp->gate_up.lora, *down = mlp->down.lora;
    shrink_normed(device, gate_up, n, mlp->norm->width);
    if (!y) return;
    charge(with_b(gate_up, n) + with_a(down, n) + moving(n, 3 * mlp->down.linear->weight.n_in));
    folded_forward(mlp->down.linear, down, y == x, n);
}

inline void mlp_backward(const Device *device, const Mlp *mlp, int n) {
    const Lora *gate_up = mlp->gate_up.lora, *down = mlp->down.lora;
    shrink_backward(device, down, n);
    charge(with_b(gate_up, n) + with_b(gate_up, n) + with_a(down, n) + moving(n, 6 * down->n_in));
    lora_gradients(down, n);
    finish_backward(gate_up, true, n);
}

/* Attention. Its indices are host copies. */

inline Cost over_pairs(Heads heads, double n_pairs, int n_products) {
    return {2 * n_products * n_pairs * heads_query_width(heads), 0};
}

inline Cost attention(Heads heads, double n_queries, double n_pairs, double n_keys) {
    return over_pairs(heads, n_pairs, 2) + moving(n_queries, 2 * heads_query_width(heads)) +
           moving(n_keys, heads_kv_width(heads));
}

inline double count_pairs(const int32_t *ends, int n) {
    double n_pairs = 0;
    for (int j = 0; j < n; j++) n_pairs += ends[j] - j;
    return n_pairs;
}

inline void tree_forward(const int32_t *ends, Heads heads, int n) {
    charge(moving(n, 2));
    charge(attention(heads, n, count_pairs(ends, n), n));
}

/* Of score gradients, for one head. */
inline double count_squares(const int32_t *ends, int n) {
    double n_squares = 0;
    for (int first = 0; first < n; first += TILE_KEYS) {
        int end = *std::max_element(ends + first, ends + std::min(first + TILE_KEYS, n));
        n_squares += (round_up(end, TILE_KEYS) - first) / static_cast<double>(TILE_KEYS);
    }
    return n_squares;
}

/* All its rounds are charged as one. */
inline void tree_backward(const int32_t *ends, Heads heads, int n) {
    int queries = heads_query_width(heads), kv = heads_kv_width(heads);
    double n_pairs = count_pairs(ends, n);
    Cost squares = moving(count_squares(ends, n) * heads.n_query, SQUARE_ELEMENTS);
    charge(moving(n, 2));
    charge({});
    charge(moving(n, 2 * queries));
    charge(over_pairs(heads, n_pairs, 4) + moving(n, 4 * queries + kv) + squares);
    charge(over_pairs(heads, n_pairs, 1) + moving(n, queries + kv / 2.0) + squares);
    charge(moving(n, 2 * queries + kv));
}

inline void decode(const Device *device, const PagedBatch &batch, Heads heads) {
    int n = batch.n_decode, queries = heads_query_width(heads);
    int n_splits = device->uses.split_keys ? decode_count_splits(heads, n) : 1;
    double n_pairs = batch.page_starts[n], n_keys = batch.prefixes ? 0 : n_pairs;
    double n_parts = batch.prefixes ? 0 : n * n_splits;
    for (int b = 0; batch.prefixes && b < 2 * n; b++) {
        if (batch.prefixes[b].n_members) n_keys += batch.prefixes[b].n_keys;
        n_parts += batch.prefixes[b].n_members * n_splits;
    }
    charge(attention(heads, n, n_pairs, n_keys) + moving(n_parts - n, queries));
    if (batch.prefixes || n_splits > 1) charge(moving(n_parts + n, queries));
}

inline void prefill(const PagedBatch &batch, Heads heads) {
    Cost cost = {};
    for (int s = batch.n_decode; s < batch.n_sequences; s++) {
        double n_queries = batch.query_starts[s + 1] - batch.query_starts[s];
        double n_keys = batch.page_starts[s + 1] - batch.page_starts[s];
        cost =
            cost + attention(heads, n_queries, n_queries * (n_keys - (n_queries - 1) / 2), n_keys);
    }
    charge(cost);
}

/* Sums over rows */

inline void add_parts(int n, int width) {
    charge(moving(count_sum_parts(n, width) + 2, 2 * width));
}

/* `n_inputs` arrays are multiplied. */
inline void column_sums(int n, int width, int n_inputs) {
    charge(moving(n, n_inputs * width) + moving(count_sum_parts(n, width), 2 * width));
    add_parts(n, width);
}

/* The delta rule. A chunk's products have their full size, however few its tokens. */

/* The chunks that do not decode, of a Recurrence whose `chunks` are a host copy. */
struct Chunks {
    DeltaHeads heads;
    double n_chunks = 0, n_tokens = 0;
    double n_slots = 0; /* that they read or write */

    Chunks(DeltaHeads delta_heads, const DeltaChunk *first, const DeltaChunk *end)
        : heads(delta_heads) {
        for (const DeltaChunk *chunk = first; chunk < end; chunk++) {
            n_chunks++;
            n_tokens += chunk->n_tokens;
            n_slots += (chunk->from >= 0) + (chunk->to[0] != NO_SLOT) + (chunk->to[1] != NO_SLOT);
        }
    }

    /* Products with a state, and with a square of tokens. */
    Cost products(int n_with_state, int n_with_square) const {
        double depth = n_with_state * heads.key_dim + n_with_square * CHUNK_TOKENS;
        return {2 * n_chunks * CHUNK_TOKENS * delta_value_width(heads) * depth, 0};
    }
    /* The queries and keys, what is prepared, and so many arrays as wide as the values. */
    Cost operands(int n_values) const {
        return moving(n_tokens, 2 * delta_key_width(heads) + n_values * delta_value_width(heads)) +
               Cost{0, n_chunks * heads.n_value * DELTA_PREPARED_BYTES};
    }
    Cost slots() const { return moving(2 * n_slots, delta_state_size(heads)); }
    Cost kept_states() const { return moving(n_chunks, delta_state_size(heads)); }
};

inline void delta_rule_forward(DeltaHeads heads, const Recurrence &walks) {
    const DeltaChunk *after_decode = walks.chunks + walks.n_decode;
    Chunks tokens(heads, walks.chunks, after_decode),
        chunks(heads, after_decode, walks.chunks + walks.n_chunks);
    if (walks.n_decode)
        charge(Cost{6 * tokens.n_tokens * delta_state_size(heads), 0} + tokens.slots() +
               moving(tokens.n_tokens, delta_qkv_width(heads) + delta_value_width(heads)));
    if (walks.n_chunks == walks.n_decode) return;
    charge(chunks.products(0, 2) + chunks.operands(0));
    charge(chunks.products(3, 2) + chunks.operands(2) + chunks.slots());
}

inline void delta_rule_backward(const DeltaNet *net, const Recurrence &walks) {
    Chunks chunks(net->heads, walks.chunks, walks.chunks + walks.n_chunks);
    Cost states = chunks.kept_states();
    charge(chunks.products(0, 2) + chunks.operands(0));
    charge(chunks.products(2, 1) + chunks.operands(2) + chunks.slots() + states);
    charge(chunks.products(3, 2) + chunks.operands(2) + chunks.slots() + states);
    charge(chunks.products(3, 8) + chunks.operands(6) + states + states);
    charge(
        moving(walks.n_tokens, 2 * (delta_value_width(net->heads) + delta_key_width(net->heads))));
    for (int i = 0; net->dlog_rates && i < 2; i++)
        charge(moving(walks.n_chunks, 2 * net->heads.n_value));
}

} // namespace counting
#endif
