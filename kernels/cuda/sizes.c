#include "kernels/cuda/sizes.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static const size_t BF16_BYTES = 2;
/* Keys are split until there are twice the warps that an H100 holds at once (132 multiprocessors,
 * with shared memory for 6 each), so that the last of them leave it idle only briefly. */
enum { TARGET_DECODE_WARPS = 2 * 132 * 6, MAX_DECODE_SPLITS = 16 };

static const char *check_heads(Device *device, Heads heads) {
    (void)device;
    if (heads.dim != 64 && heads.dim != 128 && heads.dim != 256)
        return "on CUDA, the head size must be 64, 128 or 256";
    if (heads.n_kv < 1 || heads.n_query < 1 || heads.n_query % heads.n_kv != 0)
        return "the number of query heads must be a multiple of the number of KV heads";
    return NULL;
}

static const char *check_delta_heads(Device *device, DeltaHeads heads) {
    (void)device;
    return heads.key_dim == heads.value_dim && (heads.key_dim == 64 || heads.key_dim == 128)
               ? NULL
               : "on CUDA, linear attention's keys and values must both have heads of 64 or of 128";
}

size_t end_ranges_bytes(int n) { return 2 * sizeof(int) * round_up(howmany(n, TILE_KEYS), 2); }

size_t head_grads_bytes(Heads heads, int n) {
    return 2 * BF16_BYTES * n * heads_query_width(heads);
}

size_t terms_bytes(Heads heads, int n) {
    return 2 * sizeof(float) * heads.n_query * terms_stride(n);
}

size_t before_score_grads_bytes(Heads heads, int n) {
    size_t starts_bytes = sizeof(int) * (howmany(n, TILE_KEYS) + 1);
    return roundup(head_grads_bytes(heads, n) + terms_bytes(heads, n) + end_ranges_bytes(n) +
                       starts_bytes,
                   256);
}

/* There is room for all heads' score gradients at once if a tree has at most this many tokens, and
 * the mean one sees about this many keys. Others take several rounds, each with enough work. */
enum { USUAL_TOKENS = 8192, USUAL_KEYS = 1024 };

static size_t tree_backward_bytes(Heads heads, int n, int max_context) {
    size_t usual = (size_t)howmany(MIN(n, USUAL_TOKENS), TILE_KEYS) *
                   (howmany(MIN(max_context, USUAL_KEYS), TILE_KEYS) + 1);
    size_t n_squares = MAX((size_t)howmany(n, TILE_KEYS), heads.n_query * usual);
    return before_score_grads_bytes(heads, n) + n_squares * SQUARE_ELEMENTS * BF16_BYTES;
}

int decode_warps_per_split(Heads heads) {
    return heads.n_kv * howmany(heads.n_query / heads.n_kv, WARP_QUERIES(heads.dim));
}

int decode_count_splits(Heads heads, int n_decode) {
    int n_warps = decode_warps_per_split(heads) * n_decode;
    return MIN(howmany(TARGET_DECODE_WARPS, n_warps), MAX_DECODE_SPLITS);
}

size_t decode_parts_bytes(Heads heads, size_t n_parts) {
    return n_parts * heads.n_query * (heads.dim * BF16_BYTES + sizeof(float));
}

static size_t attention_bytes(const Workload *workload) {
    Heads heads = workload->heads;
    /* Other heads can only be an encoder's, and span attention needs no workspace. */
    if (check_heads(NULL, heads)) return 0;
    size_t n_parts = 0;
    for (int n = 1; n <= workload->max_sequences; n++)
        n_parts = MAX(n_parts, (size_t)n * decode_count_splits(heads, n) * SHARED_PREFIX_LEVELS);
    return MAX(MAX(end_ranges_bytes(workload->max_tokens), decode_parts_bytes(heads, n_parts)),
               tree_backward_bytes(heads, workload->max_backward_tokens, workload->max_context));
}

size_t delta_prepared_bytes(DeltaHeads heads, int n_chunks) {
    return (size_t)n_chunks * heads.n_value * DELTA_PREPARED_BYTES;
}

size_t delta_backward_bytes(DeltaHeads heads, int n, int n_chunks) {
    return delta_prepared_bytes(heads, n_chunks) +
           BF16_BYTES *
               (2 * delta_state_size(heads) * n_chunks + 3 * (size_t)n * delta_value_width(heads)) +
           2 * sizeof(float) * n_chunks * round_up(heads.n_value, 8);
}

/* The parts hold about this many sums in all, a vector to a thread, which fills any GPU. */
enum { TARGET_PART_FLOATS = 1 << 21 };

int count_sum_parts(int n, int width) {
    return MIN(n, howmany(TARGET_PART_FLOATS, MAX(width, 1024)));
}

size_t column_sums_bytes(int n, int width) {
    return sizeof(float) * ((size_t)count_sum_parts(n, width) * width + n);
}

/* For any width up to the largest: a Linear's, or a convolution's taps. */
static size_t gradient_bytes(const Workload *workload) {
    size_t n = (size_t)workload->max_tokens * MAX(workload->heads.n_query, 1);
    size_t width = MAX(MAX(workload->max_width, workload->heads.dim),
                       CONV_TAPS * delta_qkv_width(workload->delta_heads));
    return sizeof(float) * (MIN(n * width, TARGET_PART_FLOATS + width) + n);
}

static size_t delta_bytes(const Workload *workload) {
    DeltaHeads heads = workload->delta_heads;
    int n_chunks = workload->max_backward_chunks;
    return MAX(delta_prepared_bytes(heads, workload->max_chunks),
               n_chunks ? delta_backward_bytes(heads, workload->max_tokens, n_chunks) : 0);
}

/* Of lora_reduce.cu, for a result of `row_tiles` tiles down. */
static size_t reduce_partials_bytes(size_t row_tiles, int padded) {
    size_t n_tiles = row_tiles * howmany(LORA_MAX_PARTS * padded, REDUCE_WIDTH);
    return MAX(n_tiles, (size_t)TARGET_REDUCE_BLOCKS) * TILE_ROWS * REDUCE_WIDTH * sizeof(float);
}

static size_t strip_partials_bytes(int n) {
    int block_rows = STACKED_STRIPS * STRIP_ROWS;
    size_t n_split_rows = (size_t)round_up(n, block_rows) * MAX_STRIP_SPLITS;
    return MIN(n_split_rows * LORA_MAX_PARTS, (size_t)TARGET_STRIP_BLOCKS * block_rows * 2) *
           FUSED_MAX_RANK * sizeof(float);
}

size_t linear_product_bytes(int n, int width) { return sizeof(float) * n * width; }

size_t linear_partials_bytes(int n, int padded) {
    return MAX(strip_partials_bytes(n), reduce_partials_bytes(howmany(n, TILE_ROWS), padded));
}

size_t linear_fold_bytes(int n, int n_in, int padded) {
    return linear_partials_bytes(n, padded) + BF16_BYTES * n * (n_in + FOLD_COLUMNS);
}

size_t linear_dhidden_elements(int n, int padded) { return (size_t)n * LORA_MAX_PARTS * padded; }

size_t linear_backward_bytes(int n, int width, int padded) {
    size_t gradient_tiles = 2 * howmany(width, TILE_ROWS) + LORA_MAX_PARTS;
    return BF16_BYTES * linear_dhidden_elements(n, padded) +
           MAX(linear_partials_bytes(n, padded), reduce_partials_bytes(gradient_tiles, padded));
}

static size_t linear_bytes(const Workload *workload) {
    int n = workload->max_tokens, width = workload->max_width;
    Lora widest = {.n_parts = 1, .rank = workload->max_rank};
    size_t product =
        linear_product_bytes(n, workload->max_sum_width ? workload->max_sum_width : width);
    if (!widest.rank) return product;
    return MAX(MAX(product, linear_backward_bytes(n, width, padded_rank(&widest))),
               linear_fold_bytes(n, workload->max_fold_width, padded_rank(&widest)));
}

static size_t workspace_bytes(Device *device, const Workload *workload) {
    (void)device;
    size_t attention = attention_bytes(workload), linear = linear_bytes(workload);
    size_t gradient = gradient_bytes(workload), delta = delta_bytes(workload);
    return MAX(MAX(MAX(attention, linear), MAX(gradient, delta)), NORM_PARTIALS_BYTES);
}

/* Rows of zeros pad a matrix as logits are padded, so that a head's products stay aligned whatever
 * the vocabulary. */
static size_t matrix_bytes(Device *device, const Matrix *matrix) {
    (void)device;
    return BF16_BYTES * logits_stride(&(AllowedTokens){.n_vocab = matrix->n_out}) *
           matrix_stride(matrix);
}

static size_t lora_packed_bytes(Device *device, const Lora *lora) {
    (void)device;
    return packed_elements(lora) * BF16_BYTES;
}

void cuda_install_sizes(Device *device) {
    device->kind = "cuda";
    device->act_bytes = BF16_BYTES;
    device->caps = (Capabilities){.collectives = true,
                                  .batch_tokens = 8192,
                                  .microbatch_tokens = 8192,
                                  .logit_rows = 1024,
                                  .memory_share = 0.95};
    device->uses = (Optimisations){true, true, true, true, true, true};
    device->check_heads = check_heads;
    device->check_delta_heads = check_delta_heads;
    device->workspace_bytes = workspace_bytes;
    device->matrix_bytes = matrix_bytes;
    device->lora_packed_bytes = lora_packed_bytes;
}

/* A GPU that is not there, to plan for. It takes an adapter, so that one can be checked, and
 * computes nothing. */

typedef struct {
    Device base;
    size_t free_bytes;
} PlanningGpu;

static void close_device(Device *device) { free(device); }

static size_t available_bytes(Device *device) { return ((PlanningGpu *)device)->free_bytes; }

static void *alloc(Device *device, size_t n_bytes) {
    (void)device;
    return aligned_alloc(256, (n_bytes / 256 + 1) * 256);
}

static void release(Device *device, void *memory) {
    (void)device;
    free(memory);
}

static void copy(Device *device, void *to, const void *from, size_t n_bytes) {
    (void)device;
    memcpy(to, from, n_bytes);
}

static void lora_pack(Device *device, const Lora *lora) { (void)device, (void)lora; }

static void forget_graphs(Device *device) { (void)device; }

Device *cuda_device_for_planning(size_t free_bytes) {
    PlanningGpu *gpu = malloc(sizeof *gpu);
    if (!gpu) return NULL;
    *gpu = (PlanningGpu){.base = {.description = "a stated GPU, with memory.limit_gb free",
                                  .queue = {.forget_graphs = forget_graphs},
                                  .close = close_device,
                                  .available_bytes = available_bytes,
                                  .alloc = alloc,
                                  .release = release,
                                  .upload = copy,
                                  .download = copy,
                                  .lora_pack = lora_pack},
                         .free_bytes = free_bytes};
    cuda_install_sizes(&gpu->base);
    return &gpu->base;
}
