/* gradients.h: the gradients of an adapter, from factors rounded to bf16. They are sums over
 * tokens, so here a Pair holds one column of two consecutive tokens. */
#ifndef KERNELS_CPU_BF16_GRADIENTS_H
#define KERNELS_CPU_BF16_GRADIENTS_H
#include "kernels/cpu/bf16/tiles.h"

Pair *gradients_carve_scratch(Carver *carver, int n, int hidden_width);

/* da += dlow' x and db += dy' low. Every thread of a team calls it, and it does not wait. */
void gradients_add(float *da, float *db, const float *dy, const float *x, const float *dlora_hidden,
                   const float *lora_hidden, const Lora *lora, int n, Pair *scratch);

#endif
