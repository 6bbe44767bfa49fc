/* linear.c: a matrix and its LoRA, in one parallel region.
 *
 * `lora_hidden` is scale x A' and `dlora_hidden` is scale dy B, both [n, lora_hidden_width], with
 * each part's columns together. LoRA's functions that take no MacroTile are called by every thread
 * of a team, which shares out the work. */
#include "kernels/cpu/vector/arithmetic.h"
#include "kernels/cpu/vector/matrix.h"
#include "kernels/cpu/vector/operations.h"

/* A thread takes BAND_ROWS rows of `lora_hidden` at a time, or STRIP_COLUMNS features of a
 * gradient, whose sum over tokens goes GRADIENT_DEPTH at a time. */
enum { BAND_ROWS = 2 * TILE_ROWS, STRIP_COLUMNS = 96, GRADIENT_DEPTH = 64 };

/* The arrays in Lora.packed, each a Gemm's `b`. Padding is zeros. */
typedef struct {
    float *a_transposed; /* [n_in, lora_hidden_width] */
    float *b_transposed; /* [rank, wide_stride(n_out)] */
    float *b_padded;     /* [n_out, lora_part_stride] */
    size_t n_bytes;
} Packed;

/* An odd number of cache lines, so that a column's elements fall in different sets. */
static int wide_stride(int width) { return round_up(width, 32) + 16; }

static Packed lay_out(const Lora *lora, void *memory) {
    Bump bump = {.memory = memory, .capacity_bytes = SIZE_MAX};
    Packed packed;
    packed.a_transposed = bump_floats(&bump, lora->n_in, lora_hidden_width(lora));
    packed.b_transposed = bump_floats(&bump, lora->rank, wide_stride(lora->n_out));
    packed.b_padded = bump_floats(&bump, lora->n_out, lora_part_stride(lora));
    packed.n_bytes = bump.used_bytes;
    return packed;
}

static size_t lora_packed_bytes(Device *device, const Lora *lora) {
    (void)device;
    return lay_out(lora, NULL).n_bytes;
}

/* Overwrites lora->packed, laid out as Packed, from A and B. */
static void lora_pack(Device *device, const Lora *lora) {
    (void)device;
    Packed packed = lay_out(lora, lora->packed);
    size_t stride = lora_part_stride(lora), rank = lora->rank;
    memset(lora->packed, 0, packed.n_bytes);
    for (int p = 0; p < lora->n_parts; p++)
        floats_transpose(packed.a_transposed + p * stride, lora_hidden_width(lora),
                         lora->a + p * rank * lora->n_in, lora->n_in, lora->rank, lora->n_in);
    floats_transpose(packed.b_transposed, wide_stride(lora->n_out), lora->b, rank, lora->n_out,
                     lora->rank);
    for (int row = 0; row < lora->n_out; row++)
        floats_copy(packed.b_padded + row * stride, lora->b + row * rank, lora->rank);
}

/* lora_hidden = scale x A'. Waits for the team. */
static void lora_shrink_forward(float *lora_hidden, const float *x, const Lora *lora, int n) {
    Packed packed = lay_out(lora, lora->packed);
    int width = lora_hidden_width(lora);
#pragma omp for
    for (int row = 0; row < n; row += BAND_ROWS)
        gemm_run(&(Gemm){.n_rows = min_int(BAND_ROWS, n - row),
                         .n_columns = width,
                         .depth = lora->n_in,
                         .c = lora_hidden + (size_t)row * width,
                         .c_stride = width,
                         .scale = lora->scale,
                         .a = x + (size_t)row * lora->n_in,
                         .a_stride = lora->n_in,
                         .b = packed.a_transposed,
                         .b_stride = width});
}

/* y += lora_hidden B' */
static void lora_expand_forward(float *y, const float *lora_hidden, const Lora *lora,
                                MacroTile macro) {
    Packed packed = lay_out(lora, lora->packed);
    size_t width = lora_hidden_width(lora);
    for (int p = 0; p < lora->n_parts; p++) {
        int first = max_int(macro.column, lora_part_start(lora, p));
        int end = min_int(macro.column + macro.n_columns, lora_part_start(lora, p + 1));
        if (first >= end) continue;
        float *corner = y + (size_t)macro.row * lora->n_out + first;
        gemm_run(&(Gemm){.n_rows = macro.n_rows,
                         .n_columns = end - first,
                         .depth = lora->rank,
                         .c = corner,
                         .c_stride = lora->n_out,
                         .addend = corner,
                         .scale = 1.0f,
                         .a = lora_hidden + macro.row * width + (size_t)p * lora_part_stride(lora),
                         .a_stride = width,
                         .b = packed.b_transposed + first,
                         .b_stride = wide_stride(lora->n_out)});
    }
}

/* dlora_hidden = scale dy B, part by part. Waits for the team. */
static void lora_shrink_backward(float *dlora_hidden, const float *dy, const Lora *lora, int n) {
    Packed packed = lay_out(lora, lora->packed);
    size_t width = lora_hidden_width(lora), stride = lora_part_stride(lora);
#pragma omp for
    for (int row = 0; row < n; row += BAND_ROWS) {
        for (int p = 0; p < lora->n_parts; p++) {
            int first = lora_part_start(lora, p);
            gemm_run(&(Gemm){.n_rows = min_int(BAND_ROWS, n - row),
                             .n_columns = lora->rank,
                             .depth = lora->part_widths[p],
                             .c = dlora_hidden + row * width + p * stride,
                             .c_stride = width,
                             .scale = lora->scale,
                             .a = dy + (size_t)row * lora->n_out + first,
                             .a_stride = lora->n_out,
                             .b = packed.b_padded + first * stride,
                             .b_stride = stride});
        }
    }
}

/* dx += dlora_hidden A */
static void lora_expand_backward(float *dx, const float *dlora_hidden, const Lora *lora,
                                 MacroTile macro) {
    size_t width = lora_hidden_width(lora);
    float *corner = dx + (size_t)macro.row * lora->n_in + macro.column;
    for (size_t p = 0; p < (size_t)lora->n_parts; p++)
        gemm_run(&(Gemm){.n_rows = macro.n_rows,
                         .n_columns = macro.n_columns,
                         .depth = lora->rank,
                         .c = corner,
                         .c_stride = lora->n_in,
                         .addend = corner,
                         .scale = 1.0f,
                         .a = dlora_hidden + macro.row * width + p * lora_part_stride(lora),
                         .a_stride = width,
                         .b = lora->a + p * lora->rank * lora->n_in + macro.column,
                         .b_stride = lora->n_in});
}

/* Completes `gemm` as c += a' b over tokens [first, first + GRADIENT_DEPTH) of `n`. */
static void add_tokens(Gemm gemm, int first, int n) {
    gemm.depth = min_int(GRADIENT_DEPTH, n - first);
    gemm.addend = gemm.c;
    gemm.scale = 1.0f;
    gemm.a_transposed = true;
    gemm.a += first * gemm.a_stride;
    gemm.b += first * gemm.b_stride;
    gemm_run(&gemm);
}

static void add_a_gradient(float *da, const float *dlora_hidden, const float *x, const Lora *lora,
                           int n) {
#pragma omp for nowait
    for (int column = 0; column < lora->n_in; column += STRIP_COLUMNS)
        for (int first = 0; first < n; first += GRADIENT_DEPTH)
            for (size_t p = 0; p < (size_t)lora->n_parts; p++)
                add_tokens((Gemm){.n_rows = lora->rank,
                                  .n_columns = min_int(STRIP_COLUMNS, lora->n_in - column),
                                  .c = da + p * lora->rank * lora->n_in + column,
                                  .c_stride = lora->n_in,
                                  .a = dlora_hidden + p * lora_part_stride(lora),
                                  .a_stride = lora_hidden_width(lora),
                                  .b = x + column,
                                  .b_stride = lora->n_in},
                           first, n);
}

static void add_b_gradient(float *db, const float *dy, const float *lora_hidden, const Lora *lora,
                           int n) {
    for (int p = 0; p < lora->n_parts; p++) {
        int end = lora_part_start(lora, p + 1);
#pragma omp for nowait
        for (int row = lora_part_start(lora, p); row < end; row += STRIP_COLUMNS)
            for (int first = 0; first < n; first += GRADIENT_DEPTH)
                add_tokens((Gemm){.n_rows = min_int(STRIP_COLUMNS, end - row),
                                  .n_columns = lora->rank,
                                  .c = db + (size_t)row * lora->rank,
                                  .c_stride = lora->rank,
                                  .a = dy + row,
                                  .a_stride = lora->n_out,
                                  .b = lora_hidden + (size_t)p * lora_part_stride(lora),
                                  .b_stride = lora_hidden_width(lora)},
                           first, n);
    }
}

/* da += dlora_hidden' x and db += dy' lora_hidden. It does not wait for the team. */
static void lora_add_gradients(float *da, float *db, const float *dy, const float *x,
                               const float *dlora_hidden, const float *lora_hidden,
                               const Lora *lora, int n) {
    add_a_gradient(da, dlora_hidden, x, lora, n);
    add_b_gradient(db, dy, lora_hidden, lora, n);
}

/* y [n, n_out] = x [n, n_in] W' + bias + residual + lora_hidden B'. Overwrites y and `lora_hidden`.
 * Threads share out macro-tiles of y, and add LoRA's term while one is in cache. */
static void linear_forward(Device *device, Act *y, Act *lora_hidden, const Act *x,
                           const Act *residual, const Linear *linear, const Lora *lora, int n) {
    int n_out = linear->weight.n_out;
    Tiling tiling = tiling_plan(n, n_out, FORWARD_BAND_ROWS);
#pragma omp parallel num_threads(matrix_team(device, &linear->weight, n))
    {
        if (lora) lora_shrink_forward((float *)lora_hidden, (const float *)x, lora, n);
#pragma omp for nowait
        for (int i = 0; i < tiling.n_macro_tiles; i++) {
            MacroTile macro = tiling_at(&tiling, i);
            matrix_forward((float *)y, n_out, (const float *)x, (const float *)residual, linear,
                           macro);
            if (lora) lora_expand_forward((float *)y, (const float *)lora_hidden, lora, macro);
        }
    }
}

typedef struct {
    float *matrix, *dlora_hidden;
} Scratch;

static Scratch alloc_scratch(Bump *bump, Device *device, int n, int hidden_width) {
    Scratch scratch;
    scratch.matrix = matrix_alloc_scratch(bump, device);
    scratch.dlora_hidden = bump_floats(bump, n, hidden_width);
    return scratch;
}

size_t ISA(linear_workspace_bytes)(Device *device, const Workload *workload) {
    Bump counter = {0};
    Lora widest = {.rank = workload->max_rank, .n_parts = LORA_MAX_PARTS};
    alloc_scratch(&counter, device, workload->max_tokens, lora_hidden_width(&widest));
    return counter.used_bytes;
}

/* dx [n, n_in] = dy [n, n_out] W + dlora_hidden A, overwritten. da [n_parts rank, n_in] +=
 * dlora_hidden' x, and db [n_out, rank] += dy' lora_hidden. */
static void linear_backward(Device *device, Act *dx, float *da, float *db, const Act *dy,
                            const Act *x, const Act *lora_hidden, const Linear *linear,
                            const Lora *lora, int n) {
    const Matrix *weight = &linear->weight;
    Bump workspace = cpu_workspace(device);
    Scratch scratch = alloc_scratch(&workspace, device, n, lora ? lora_hidden_width(lora) : 0);
    Tiling tiling = tiling_plan(n, dx ? weight->n_in : 0, BACKWARD_BAND_ROWS);
#pragma omp parallel num_threads(matrix_team(device, weight, n))
    {
        if (lora) {
            lora_shrink_backward(scratch.dlora_hidden, (const float *)dy, lora, n);
            lora_add_gradients(da, db, (const float *)dy, (const float *)x, scratch.dlora_hidden,
                               (const float *)lora_hidden, lora, n);
        }
#pragma omp for schedule(dynamic) nowait
        for (int i = 0; i < tiling.n_macro_tiles; i++) {
            MacroTile macro = tiling_at(&tiling, i);
            matrix_backward((float *)dx, (const float *)dy, weight->n_out, weight, weight->n_out,
                            macro, scratch.matrix);
            if (lora) lora_expand_backward((float *)dx, scratch.dlora_hidden, lora, macro);
        }
    }
}

void ISA(install_linear)(Device *device) {
    device->lora_packed_bytes = lora_packed_bytes;
    device->lora_pack = lora_pack;
    device->linear_forward = linear_forward;
    device->linear_backward = linear_backward;
}
