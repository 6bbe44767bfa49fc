/* lora.h: a LoRA's share of a linear's products.
 *
 * `lora_hidden` is scale x A' and `dlora_hidden` is scale dy B, both [n, lora_hidden_width], with
 * each part's columns together and zeros between them. Functions that take no MacroTile are called
 * by every thread of a team, which shares out the work. */
#ifndef KERNELS_CPU_VECTOR_LORA_H
#define KERNELS_CPU_VECTOR_LORA_H
#include "kernels/cpu/vector/matrix.h"

#define lora_shrink_forward ISA(lora_shrink_forward)
#define lora_shrink_backward ISA(lora_shrink_backward)
#define lora_expand_forward ISA(lora_expand_forward)
#define lora_expand_backward ISA(lora_expand_backward)
#define lora_add_gradients ISA(lora_add_gradients)

/* Both wait for the team. */
void lora_shrink_forward(float *lora_hidden, const float *x, const Lora *lora, int n);
void lora_shrink_backward(float *dlora_hidden, const float *dy, const Lora *lora, int n);

/* A macro-tile's share of lora_hidden B', and of dlora_hidden A. */
ExtraTerm lora_expand_forward(const float *lora_hidden, const Lora *lora, MacroTile macro);
ExtraTerm lora_expand_backward(const float *dlora_hidden, const Lora *lora, MacroTile macro);

/* da += dlora_hidden' x and db += dy' lora_hidden. `scratch` is from matrix_alloc_scratch. It does
 * not wait for the team. */
void lora_add_gradients(float *da, float *db, const float *dy, const float *x,
                        const float *dlora_hidden, const float *lora_hidden, const Lora *lora,
                        int n, float *scratch);

#endif
