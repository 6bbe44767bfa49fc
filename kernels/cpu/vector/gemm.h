/* gemm.h: the one GEMM under linears, LoRA and attention. It runs on the calling thread, and the
 * caller chooses blocks that suit the caches. */
#ifndef KERNELS_CPU_VECTOR_GEMM_H
#define KERNELS_CPU_VECTOR_GEMM_H
#include <stdbool.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector/arithmetic.h"

/* The columns of one tile. */
enum { PANEL = TILE_VECTORS * LANES };

/* An element of `panels` [n_columns / PANEL, depth, PANEL]. */
static inline float *panels_at(float *panels, int depth, int row, int column) {
    return panels + ((size_t)(column / PANEL) * depth + row) * PANEL + column % PANEL;
}

/* Copies `from` [n_rows, n_columns] to the first rows of `panels`. */
static inline void panels_pack(float *panels, int depth, const float *from, size_t stride,
                               int n_rows, int n_columns) {
    enum { ROWS_AHEAD = 8 };
    for (int row = 0; row < n_rows; row++, from += stride) {
        for (int column = 0; column < n_columns; column += PANEL) {
            float *to = panels_at(panels, depth, row, column);
            UNROLLED for (int i = 0; i < PANEL; i += LANES) {
                if (i * sizeof(float) % CACHE_LINE_BYTES == 0)
                    __builtin_prefetch(from + ROWS_AHEAD * stride + column + i);
                int left = n_columns - column - i;
                if (left > 0) vec_store(to + i, vec_load_n(from + column + i, left));
            }
        }
    }
}

/* Every shape of tile, up to 8 rows by 3 vectors, gets a function of its own. */
#define SHAPES_OF_WIDTH(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v) X(7, v) X(8, v)
#define SHAPES(X) SHAPES_OF_WIDTH(X, 1) SHAPES_OF_WIDTH(X, 2) SHAPES_OF_WIDTH(X, 3)

/* A second product, such as a LoRA's, whose depths follow the first's in the same registers. */
typedef struct {
    int depth;      /* 0 for none */
    const float *a; /* [n_rows, depth] */
    size_t a_stride;
    const float *b; /* [depth, PANEL], for a Gemm one panel wide. Panels are `a_stride` deep. */
} ExtraTerm;

/* c [n_rows, n_columns] = scale (a b + extra) + bias + addend.
 *
 * Each element is one chain of multiply-adds in order of depth, so its bits do not depend on the
 * other rows and columns. Strides count 4-byte words. */
typedef struct {
    int n_rows, n_columns, depth; /* at least one row */
    float *c;
    size_t c_stride;
    const float *addend; /* laid out as `c`, which it may be; or NULL */
    const float *bias;   /* [n_columns], or NULL */
    float scale;

    const float *a; /* [n_rows, depth], or [depth, n_rows] if `a_transposed` */
    size_t a_stride;
    bool a_transposed;

    /* [depth, n_columns], whose rows can be read on to a multiple of 8 columns. If `b_paired`, it
     * is [depth / 2, n_columns] words that hold the bf16s of two consecutive depths, its rows can
     * be read on to a multiple of LANES, and `a` is not transposed. */
    const float *b;
    size_t b_stride;
    bool b_paired;

    ExtraTerm extra;

    /* Memory that the caller needs next, as large as `b`, to fetch meanwhile; or NULL. */
    const void *prefetch;
} Gemm;

#define gemm_run ISA(gemm_run)
void gemm_run(const Gemm *gemm);

#endif
