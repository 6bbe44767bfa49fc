/* lora.h: an adapter's products. `lora_hidden` is scale x A' and `dlora_hidden` is scale dy B, both
 * [n, lora_hidden_width], with each part's columns together.
 *
 * Functions without a Patch are called by every thread of a team, which shares out the work. */
#ifndef KERNELS_CPU_VECTOR_LORA_H
#define KERNELS_CPU_VECTOR_LORA_H
#include "kernels/cpu/vector/matrix.h"

/* The columns that each part has in `lora_hidden`. */
static inline int lora_part_stride(const Lora *lora) {
    return lora_hidden_width(lora) / lora->n_parts;
}

/* The first output of a part. */
static inline int lora_part_start(const Lora *lora, int part) {
    int start = 0;
    for (int p = 0; p < part; p++) start += lora->part_widths[p];
    return start;
}

#define lora_down_forward ISA(lora_down_forward)
#define lora_up_forward ISA(lora_up_forward)
#define lora_up_backward ISA(lora_up_backward)
#define lora_down_backward ISA(lora_down_backward)
#define lora_add_gradients ISA(lora_add_gradients)

/* Writes `lora_hidden`, and waits for the team. */
void lora_down_forward(float *lora_hidden, const float *x, const Lora *lora, int n);
/* y += low B' */
void lora_up_forward(float *y, const float *lora_hidden, const Lora *lora, Patch patch);
/* Writes `dlora_hidden`, and waits for the team. */
void lora_up_backward(float *dlora_hidden, const float *dy, const Lora *lora, int n);
/* dx += dlow A */
void lora_down_backward(float *dx, const float *dlora_hidden, const Lora *lora, Patch patch);
/* da += dlow' x and db += dy' low. It does not wait for the team. */
void lora_add_gradients(float *da, float *db, const float *dy, const float *x,
                        const float *dlora_hidden, const float *lora_hidden, const Lora *lora,
                        int n);

#endif
