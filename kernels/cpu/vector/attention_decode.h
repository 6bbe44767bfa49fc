/* attention_decode.h: one token's attention to keys and values where they lie. With so few queries,
 * reading is the cost, so it goes page by page, across several KV heads. The bits are
 * block_forward's. */
#ifndef KERNELS_CPU_VECTOR_ATTENTION_DECODE_H
#define KERNELS_CPU_VECTOR_ATTENTION_DECODE_H
#include "kernels/cpu/vector/attention_block.h"

typedef struct {
    int token, n_keys;
    const int32_t *keys;     /* rows of `kv` */
    int first_head, n_heads; /* KV heads; at most block_max_tokens of them */
} DecodeJob;

#define decode_forward ISA(decode_forward)

/* Writes the token's `out` for those heads. `state` only lends its arrays. */
void decode_forward(const BlockState *state, const Attention *attention, DecodeJob job);

#endif
