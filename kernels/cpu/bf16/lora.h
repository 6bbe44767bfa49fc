/* lora.h: a LoRA's weights in bf16. In both directions it goes down to `lora_hidden_width`
 * columns and up again: by A and then B forward, and by B and then A backward. */
#ifndef KERNELS_CPU_BF16_LORA_H
#define KERNELS_CPU_BF16_LORA_H
#include "kernels/cpu/bf16/gemm.h"

typedef enum { FORWARD, BACKWARD } Direction;

/* Depths [first, first + depth) of a product's input. */
typedef struct {
    int first, depth;
} Piece;

size_t adapter_packed_bytes(Device *device, const Lora *lora);
void adapter_pack(Device *device, const Lora *lora);

/* Adds the share of a piece, which is in `tile`, to `lora_hidden` [n_rows, lora_hidden_width]:
 * scale x A' forward, and scale dy B backward. The first piece overwrites. */
void adapter_down(float *lora_hidden, const Pair *tile, int n_rows, Piece piece, const Lora *lora,
                  Direction direction);

/* What a patch gets from `hidden_tiles`, the whole of `lora_hidden` rounded: low B', or low A
 * backward. */
Term adapter_up(const Pair *hidden_tiles, Patch patch, const Lora *lora, Direction direction);

Pair *gradients_carve_scratch(Carver *carver, int n, int hidden_width);

/* da += dlow' x and db += dy' low. Every thread of a team calls it, and it does not wait. */
void gradients_add(float *da, float *db, const float *dy, const float *x, const float *dlora_hidden,
                   const float *lora_hidden, const Lora *lora, int n, Pair *scratch);

#endif
