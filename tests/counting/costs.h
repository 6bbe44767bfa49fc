/* costs.h: the arithmetic and memory traffic of the device's operations, from their operands.
 *
 * A multiply-add is two FLOPs, and only products have any. Each operand is read or written once,
 * so the bytes are a lower bound. */
#ifndef TESTS_COUNTING_COSTS_H
#define TESTS_COUNTING_COSTS_H
#include "kernels/device.h"

namespace counting {

struct Cost {
    double flops, bytes;
};

inline Cost operator+(Cost a, Cost b) { return {a.flops + b.flops, a.bytes + b.bytes}; }

/* Of `n` rows of bf16. */
inline Cost moving(double n, double width) { return {0, 2 * n * width}; }

inline Cost product(double n, double n_in, double n_out) {
    return {2 * n * n_in * n_out, 2 * (n * (n_in + n_out) + n_in * n_out)};
}

/* Going back, the adapter has twice the products, and reads its input too. */
inline Cost projection(const Linear *linear, const Lora *lora, int n, bool backward) {
    Cost cost = product(n, linear->weight.n_in, linear->weight.n_out);
    if (!lora) return cost;
    double n_weights = static_cast<double>(lora->rank) * (lora->n_parts * lora->n_in + lora->n_out);
    Cost once = Cost{2 * n * n_weights, 2 * n_weights} + moving(n, lora_hidden_width(lora));
    return backward ? cost + once + once + moving(n, lora->n_in) : cost + once;
}

/* What attention looks at. */
struct Keys {
    double n_pairs; /* of a query and a key */
    double n_read;
};

inline Cost attention(Heads heads, int n_queries, Keys keys) {
    return Cost{4 * keys.n_pairs * heads_query_width(heads), 0} +
           moving(n_queries, 2 * heads_query_width(heads)) +
           moving(keys.n_read, heads_kv_width(heads));
}

/* These two take host copies of the arrays. */

inline Keys tree_keys(const int32_t *ends, int n) {
    Keys keys = {0, static_cast<double>(n)};
    for (int j = 0; j < n; j++) keys.n_pairs += ends[j] - j;
    return keys;
}

inline Keys paged_keys(const PagedBatch &batch) {
    Keys keys = {};
    for (int s = 0; s < batch.n_sequences; s++) {
        double n_queries = batch.query_starts[s + 1] - batch.query_starts[s];
        double n_keys = batch.page_starts[s + 1] - batch.page_starts[s];
        keys.n_pairs += n_queries * (n_keys - (n_queries - 1) / 2);
        if (s >= batch.n_decode || !batch.prefixes) keys.n_read += n_keys;
    }
    for (int b = 0; batch.prefixes && b < 2 * batch.n_decode; b++)
        if (batch.prefixes[b].n_members) keys.n_read += batch.prefixes[b].n_keys;
    return keys;
}

} // namespace counting
#endif
