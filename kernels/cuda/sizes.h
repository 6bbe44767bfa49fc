/* sizes.h: how much memory the CUDA back end takes, and the tile sizes that decide it. It is plain
 * C, so that a build without CUDA can plan for a GPU too. */
#ifndef KERNELS_CUDA_SIZES_H
#define KERNELS_CUDA_SIZES_H
#include "kernels/device.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Gives a Device its capabilities, its optimisations, its checks of heads, and all that answers in
 * bytes, except `available_bytes`. */
void cuda_install_sizes(Device *device);

/* Attention */

static const int TILE_KEYS = 64;

/* A multiple of 16. */
size_t end_ranges_bytes(int n);
/* The backward pass's workspace holds the heads' shares, the terms, the end ranges and the starts
 * of the score gradients. Those gradients take all the rest, and need a square for each tile. */
size_t head_grads_bytes(Heads heads, int n);
size_t terms_bytes(Heads heads, int n);
size_t before_score_grads_bytes(Heads heads, int n);
/* Score gradients are in squares of bf16, each of a tile of keys and as many queries. */
static const size_t SQUARE_ELEMENTS = 64 * 64;
/* Terms are [n_query, terms_stride], with zeros in the padding. */
KERNEL_INLINE int terms_stride(int n) { return round_up(n, TILE_KEYS); }

int decode_warps_per_split(Heads heads);
int decode_count_splits(Heads heads, int n_decode);
/* `n_parts` is of all sequences. */
size_t decode_parts_bytes(Heads heads, size_t n_parts);

/* The delta rule */

/* Of one value head in one chunk: two squares of bf16, and three floats for each token. */
enum { DELTA_PREPARED_BYTES = CHUNK_TOKENS * (4 * CHUNK_TOKENS + 12) };

size_t delta_prepared_bytes(DeltaHeads heads, int n_chunks);
/* Those, and then what delta_rule_backward.cu keeps. */
size_t delta_backward_bytes(DeltaHeads heads, int n, int n_chunks);

/* Sums over `n` rows */

int count_sum_parts(int n, int width);
/* The parts, and then a float for each row. */
size_t column_sums_bytes(int n, int width);

/* Matrices */

KERNEL_INLINE int matrix_stride(const Matrix *matrix) {
    return matrix->n_in + (matrix->folds ? FOLD_COLUMNS : 0);
}

/* LoRA */

static const int TILE_ROWS = 64, REDUCE_WIDTH = 32;
/* About as many blocks as an A100 or an H100 runs at once, at four to a multiprocessor. */
static const int TARGET_REDUCE_BLOCKS = 512;
static const int STRIP_ROWS = 16, STACKED_STRIPS = 4, MAX_STRIP_SPLITS = 32;
/* Up to this many rows, latency matters most, and a block's warps share one strip. Beyond it they
 * take STACKED_STRIPS, so that the factors come mostly from L1. */
static const int FEW_ROWS = 512;
/* Tickets count finished blocks, and are zero between kernels. */
static const int N_TICKETS = 512, TARGET_STRIP_BLOCKS = 1024;

KERNEL_INLINE int padded_rank(const Lora *lora) { return lora_hidden_width(lora) / lora->n_parts; }

/* These count the bf16 of the packed copy: of A, of A and B, and of all. */

KERNEL_INLINE size_t a_elements(const Lora *lora) {
    return (size_t)lora_hidden_width(lora) * lora->n_in;
}

KERNEL_INLINE size_t factor_elements(const Lora *lora) {
    return a_elements(lora) + (size_t)lora->n_out * padded_rank(lora);
}

KERNEL_INLINE size_t packed_elements(const Lora *lora) {
    if (lora->rank > FUSED_MAX_RANK) return factor_elements(lora);
    return 2 * factor_elements(lora) + N_TICKETS * sizeof(unsigned) / sizeof(uint16_t);
}

/* Linear layers, of `n` rows and a `padded` rank */

size_t linear_product_bytes(int n, int width);
/* The partial sums of any kernel that makes `lora_hidden` or `dlora_hidden`. */
size_t linear_partials_bytes(int n, int padded);
/* Those, then a copy of the input with room for `lora_hidden`. */
size_t linear_fold_bytes(int n, int n_in, int padded);
size_t linear_dhidden_elements(int n, int padded);
/* `dlora_hidden`, then partial sums. */
size_t linear_backward_bytes(int n, int width, int padded);

/* Optimiser */

static const int MAX_NORM_BLOCKS = 1024;
#define NORM_PARTIALS_BYTES (MAX_NORM_BLOCKS * sizeof(double))

#ifdef __cplusplus
}
#endif
#endif
