/* gemm.h: activations rounded to bf16, and their product with weights in bf16.
 *
 * A Bf16Pair holds the values of two consecutive depths, which one instruction multiplies and adds.
 * Rounded activations are tiles of TILE_ROWS rows. A tile is [depth / LINE_DEPTH, TILE_ROWS, LANES]
 * pairs, so a product reads it from end to end. */
#ifndef KERNELS_CPU_BF16_GEMM_H
#define KERNELS_CPU_BF16_GEMM_H
#include "kernels/cpu/vector/matrix.h"

typedef uint32_t Bf16Pair;

enum { LINE_DEPTH = 2 * LANES };

ALWAYS_INLINE VecBits lane_numbers(void) {
    return (VecBits){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
}

/* Adds the dot product of each lane's pairs. It is volatile so that the steps of a loop stay in the
 * order written, which fits the registers. */
ALWAYS_INLINE void pairs_accumulate(Vec *sum, __m512i a, __m512i b) {
    __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(*sum) : "v"(a), "v"(b));
}

/* The pairs in one tile. */
static inline size_t tile_size(int depth) {
    return (size_t)ceil_div(depth, LINE_DEPTH) * TILE_ROWS * LANES;
}

/* Rounds `from` [n_rows, depth] to nearest, ties to even, and pads each row with zeros. */
void tile_round(Bf16Pair *tile, const float *from, size_t stride, int n_rows, int depth);

/* The product of tiles and weights over depths [first, end), which are multiples of 8. */
typedef struct {
    const Bf16Pair *tiles;
    size_t tile_size;
    const Bf16Pair
        *weights; /* [depth / 2, n_columns]; rows can be read on to a multiple of LANES */
    size_t stride;
    int first, end;
} GemmTerm;

/* Memory as large as a GemmTerm's weights, in runs of `run_bytes` that start `stride_bytes`
 * apart. */
typedef struct {
    const void *start;
    size_t run_bytes, stride_bytes;
} PrefetchRange;

/* c [n_rows, n_columns] = scale (main + extra) + bias + addend, for at most PANEL columns. Each
 * element is one chain of sums in order of depth, as in a Gemm. */
typedef struct {
    int n_rows, n_columns;
    float *c;
    size_t c_stride;
    const float *addend, *bias; /* as in a Gemm */
    float scale;
    GemmTerm main, extra;   /* `extra` may be all zeros */
    PrefetchRange prefetch; /* to fetch meanwhile, unless it is all zeros */
} Bf16Gemm;

void bf16_gemm_run(const Bf16Gemm *gemm);

#endif
