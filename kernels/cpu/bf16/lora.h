/* lora.h: a LoRA's weights in bf16. In both directions it shrinks to `lora_hidden_width` columns
 * and expands again: by A and then B forward, and by B and then A backward. */
#ifndef KERNELS_CPU_BF16_LORA_H
#define KERNELS_CPU_BF16_LORA_H
#include "kernels/cpu/bf16/gemm.h"

typedef enum { FORWARD, BACKWARD } Direction;

/* Depths [first, first + depth) of a product's input. */
typedef struct {
    int first, depth;
} KBlock;

size_t bf16_lora_packed_bytes(Device *device, const Lora *lora);
void bf16_lora_pack(Device *device, const Lora *lora);

/* Adds the share of a k-block, which is in `tile`, to `lora_hidden` [n_rows, lora_hidden_width]:
 * scale x A' forward, and scale dy B backward. The first k-block overwrites. */
void bf16_lora_shrink(float *lora_hidden, const Bf16Pair *tile, int n_rows, KBlock k_block,
                      const Lora *lora, Direction direction);

/* What a macro-tile gets from `hidden_tiles`, the whole of `lora_hidden` rounded: lora_hidden B',
 * or lora_hidden A backward. */
GemmTerm bf16_lora_expand(const Bf16Pair *hidden_tiles, MacroTile macro, const Lora *lora,
                          Direction direction);

Bf16Pair *bf16_lora_alloc_scratch(Bump *bump, int n, int hidden_width);

/* da += dlora_hidden' x and db += dy' lora_hidden. Every thread of a team calls it, and it does not
 * wait. */
void bf16_lora_add_gradients(float *da, float *db, const float *dy, const float *x,
                             const float *dlora_hidden, const float *lora_hidden, const Lora *lora,
                             int n, Bf16Pair *scratch);

#endif
