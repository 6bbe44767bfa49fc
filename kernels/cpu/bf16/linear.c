/* linear.c: linears and the head on free rows, in bf16, over the AVX-512 kernels.
 *
 * A GEMM takes a k-block of its depth at a time. The team rounds that k-block of the input, and
 * then shares out the macro-tiles. A LoRA's term joins the last k-block's sums, in the same
 * registers. */
#include <omp.h>

#include "kernels/cpu/bf16/lora.h"
#include "kernels/cpu/vector/operations.h"

/* K-blocks are whole lines of a tile and whole panels. A forward band of one fits the level-2
 * cache. */
enum { DEPTH_UNIT = 2 * PANEL, MAX_DEPTH = 16 * DEPTH_UNIT };
_Static_assert(DEPTH_UNIT % LINE_DEPTH == 0, "a k-block is whole lines");

/* out [n, n_columns] = in [n, depth] times the matrix and the adapter, + bias + residual. */
typedef struct {
    Direction direction;
    int n, n_columns, depth;
    float *out, *lora_hidden;
    const float *in, *bias, *residual;
    size_t out_stride, in_stride;
    Matrix matrix;
    const Lora *lora; /* or NULL */
} LinearJob;

typedef struct {
    Bf16Pair *tiles, *hidden_tiles, *gradients;
    Bf16Pair *panels; /* [n_threads, MAX_DEPTH / 2, PANEL] */
    float *dlora_hidden;
} Scratch;

static Scratch alloc_scratch(Bump *bump, Device *device, int n, int hidden_width) {
    size_t n_tiles = ceil_div(n, TILE_ROWS);
    Scratch scratch;
    scratch.panels =
        bump_alloc(bump, sizeof(Bf16Pair) * cpu_of(device)->n_threads * MAX_DEPTH / 2 * PANEL);
    scratch.tiles = bump_alloc(bump, sizeof(Bf16Pair) * n_tiles * tile_size(MAX_DEPTH));
    scratch.hidden_tiles = bump_alloc(bump, sizeof(Bf16Pair) * n_tiles * tile_size(hidden_width));
    scratch.gradients = bf16_lora_alloc_scratch(bump, n, hidden_width);
    scratch.dlora_hidden = bump_floats(bump, n, hidden_width);
    return scratch;
}

static Scratch take_scratch(Device *device, int n, const Lora *lora) {
    Bump workspace = cpu_workspace(device);
    return alloc_scratch(&workspace, device, n, lora ? lora_hidden_width(lora) : 0);
}

static size_t workspace_bytes(Device *device, const Workload *workload) {
    Bump counter = {0};
    Lora widest = {.rank = workload->max_rank, .n_parts = LORA_MAX_PARTS};
    alloc_scratch(&counter, device, workload->max_tokens, lora_hidden_width(&widest));
    return max_size(counter.used_bytes, ISA(workspace_bytes)(device, workload));
}

/* The matrix pairs its columns, and the backward product needs its rows paired. Writes LINE_DEPTH
 * rows by LANES columns into `to`, whose stride is PANEL, with zeros past the matrix's edges. */
static void transpose_square(Bf16Pair *to, const Matrix *matrix, int row, int column) {
    VecBits lower_halves = lane_numbers() * 0x40004 + 0x20000,
            upper_halves = lower_halves + 0x10001;
    const float *first = matrix_word_at(matrix, row, column);
    const float *second =
        row + LANES < matrix->n_out ? matrix_word_at(matrix, row + LANES, column) : NULL;
    size_t n_columns = matrix->n_in - column;
    Vec square[LANES];
    UNROLLED for (size_t i = 0; i < LANES; i += 2) {
        bool inside = i < 8 || i < n_columns;
        __m512i a = (__m512i)(inside ? vec_load(first + i / 2 * PANEL) : vec_of(0));
        __m512i b = (__m512i)(inside && second ? vec_load(second + i / 2 * PANEL) : vec_of(0));
        square[i] = (Vec)_mm512_permutex2var_epi16(a, (__m512i)lower_halves, b);
        square[i + 1] = (Vec)_mm512_permutex2var_epi16(a, (__m512i)upper_halves, b);
    }
    vec_transpose(square);
    UNROLLED for (size_t i = 0; i < LANES; i++) memcpy(to + i * PANEL, &square[i], sizeof(Vec));
}

static const Bf16Pair *transpose_panel(Bf16Pair *panels, const Matrix *matrix, KBlock k_block,
                                       MacroTile macro) {
    Bf16Pair *panel = panels + (size_t)omp_get_thread_num() * MAX_DEPTH / 2 * PANEL;
    for (int k = 0; k < k_block.depth; k += LINE_DEPTH)
        for (int j = 0; j < macro.n_columns; j += LANES)
            transpose_square(panel + (size_t)k / 2 * PANEL + j, matrix, k_block.first + k,
                             macro.column + j);
    return panel;
}

static bool is_last(const LinearJob *job, KBlock k_block) {
    return k_block.first + k_block.depth == job->depth;
}

static void prepare_tile(const LinearJob *job, const Scratch *scratch, KBlock k_block, int row) {
    int n_rows = min_int(TILE_ROWS, job->n - row);
    size_t index = row / TILE_ROWS;
    Bf16Pair *tile = scratch->tiles + index * tile_size(k_block.depth);
    tile_round(tile, job->in + row * job->in_stride + k_block.first, job->in_stride, n_rows,
               k_block.depth);
    if (!job->lora) return;
    int width = lora_hidden_width(job->lora);
    float *lora_hidden = job->lora_hidden + (size_t)row * width;
    bf16_lora_shrink(lora_hidden, tile, n_rows, k_block, job->lora, job->direction);
    if (is_last(job, k_block))
        tile_round(scratch->hidden_tiles + index * tile_size(width), lora_hidden, width, n_rows,
                   width);
}

static void multiply_macro_tile(const LinearJob *job, const Scratch *scratch, KBlock k_block,
                                MacroTile macro) {
    size_t corner = macro.row * job->out_stride + macro.column, size = tile_size(k_block.depth);
    const float *addend = k_block.first ? job->out : job->residual;
    Bf16Gemm gemm = {.n_rows = macro.n_rows,
                     .n_columns = macro.n_columns,
                     .c = job->out + corner,
                     .c_stride = job->out_stride,
                     .addend = addend ? addend + corner : NULL,
                     .bias = job->bias && !k_block.first ? job->bias + macro.column : NULL,
                     .scale = 1.0f,
                     .main = {.tiles = scratch->tiles + macro.row / TILE_ROWS * size,
                              .tile_size = size,
                              .stride = PANEL,
                              .end = round_up(k_block.depth, 8)}};
    if (job->lora && is_last(job, k_block))
        gemm.extra = bf16_lora_expand(scratch->hidden_tiles, macro, job->lora, job->direction);
    const Matrix *matrix = &job->matrix;
    if (job->direction == FORWARD) {
        gemm.main.weights = (const Bf16Pair *)matrix_word_at(matrix, macro.column, k_block.first);
        gemm.prefetch = (PrefetchRange){matrix_word_at(matrix, macro.column + PANEL, k_block.first),
                                        SIZE_MAX, 0};
    } else {
        size_t column_bytes = PANEL * sizeof(uint16_t);
        gemm.main.weights = transpose_panel(scratch->panels, matrix, k_block, macro);
        gemm.prefetch = (PrefetchRange){
            matrix_word_at(matrix, k_block.first, (macro.column + PANEL) % matrix->n_in),
            PANEL * column_bytes, matrix->n_in * column_bytes};
    }
    bf16_gemm_run(&gemm);
}

/* Called by every thread of a team, for which it waits. Without `out`, it writes only
 * `lora_hidden`. */
static void run_job(const LinearJob *job, const Scratch *scratch) {
    Tiling tiling = tiling_plan(job->n, job->out ? job->n_columns : 0,
                                job->direction == FORWARD ? FORWARD_BAND_ROWS : BACKWARD_BAND_ROWS);
    int step = round_up(ceil_div(job->depth, ceil_div(job->depth, MAX_DEPTH)), DEPTH_UNIT);
    for (int k = 0; k < job->depth; k += step) {
        KBlock k_block = {k, min_int(step, job->depth - k)};
#pragma omp for
        for (int row = 0; row < job->n; row += TILE_ROWS) prepare_tile(job, scratch, k_block, row);
#pragma omp for
        for (int i = 0; i < tiling.n_macro_tiles; i++)
            multiply_macro_tile(job, scratch, k_block, tiling_at(&tiling, i));
    }
}

/* A job with the first `n_out` rows of `matrix`, where an array that wide has stride `stride`. */
static LinearJob plan_job(Device *device, Direction direction, void *out, const void *in,
                          const Matrix *matrix, int n, int n_out, int stride) {
    bool forward = direction == FORWARD;
    return (LinearJob){.direction = direction,
                       .n = n,
                       .n_columns = forward ? n_out : matrix->n_in,
                       .depth = forward ? matrix->n_in : n_out,
                       .out = out,
                       .in = in,
                       .out_stride = forward ? stride : matrix->n_in,
                       .in_stride = forward ? matrix->n_in : stride,
                       .matrix = matrix_as_stored(device, matrix)};
}

/* y [n, n_out] = x [n, n_in] W' + lora_hidden B' + bias + residual, with lora_hidden = scale x A'.
 * Overwrites both. Factors are rounded to bf16, and sums are fp32. */
static void linear_forward(Device *device, Act *y, Act *lora_hidden, const Act *x,
                           const Act *residual, const Linear *linear, const Lora *lora, int n) {
    const Matrix *weight = &linear->weight;
    Scratch scratch = take_scratch(device, n, lora);
    LinearJob job = plan_job(device, FORWARD, y, x, weight, n, weight->n_out, weight->n_out);
    job.bias = linear->bias;
    job.residual = (const float *)residual;
    job.lora = lora;
    job.lora_hidden = (float *)lora_hidden;
#pragma omp parallel num_threads(matrix_team(device, weight, n))
    run_job(&job, &scratch);
}

/* dx [n, n_in] = dy [n, n_out] W + dlora_hidden A, overwritten, with dlora_hidden = scale dy B.
 * `da` and `db` accumulate. */
static void linear_backward(Device *device, Act *dx, float *da, float *db, const Act *dy,
                            const Act *x, const Act *lora_hidden, const Linear *linear,
                            const Lora *lora, int n) {
    const Matrix *weight = &linear->weight;
    Scratch scratch = take_scratch(device, n, lora);
    LinearJob job = plan_job(device, BACKWARD, dx, dy, weight, n, weight->n_out, weight->n_out);
    job.lora = lora;
    job.lora_hidden = scratch.dlora_hidden;
#pragma omp parallel num_threads(matrix_team(device, weight, n))
    {
        run_job(&job, &scratch);
        if (lora)
            bf16_lora_add_gradients(da, db, (const float *)dy, (const float *)x,
                                    scratch.dlora_hidden, (const float *)lora_hidden, lora, n,
                                    scratch.gradients);
    }
}

/* Forward, logits [n_rows, n_vocab] = hidden head'. Backward, dhidden = dlogits head.
 * Overwrites. */
static void run_head(Device *device, Direction direction, void *out, const void *in,
                     const Matrix *head, const AllowedTokens *allowed) {
    Scratch scratch = take_scratch(device, allowed->n_rows, NULL);
    LinearJob job = plan_job(device, direction, out, in, head, allowed->n_rows, allowed->n_vocab,
                             logits_stride(allowed));
#pragma omp parallel num_threads(matrix_team(device, head, allowed->n_rows))
    run_job(&job, &scratch);
}

static void head_forward(Device *device, float *logits, const Act *hidden, const Matrix *head,
                         const AllowedTokens *allowed) {
    if (allowed->ids)
        ISA(head_forward)(device, logits, hidden, head, allowed);
    else
        run_head(device, FORWARD, logits, hidden, head, allowed);
}

static void head_backward(Device *device, Act *dhidden, const Act *dlogits, const Matrix *head,
                          const AllowedTokens *allowed) {
    if (allowed->ids)
        ISA(head_backward)(device, dhidden, dlogits, head, allowed);
    else
        run_head(device, BACKWARD, dhidden, dlogits, head, allowed);
}

void cpu_install_bf16(Device *device) {
    cpu_of(device)->rounds_weights = true;
    device->workspace_bytes = workspace_bytes;
    device->lora_packed_bytes = bf16_lora_packed_bytes;
    device->lora_pack = bf16_lora_pack;
    device->linear_forward = linear_forward;
    device->linear_backward = linear_backward;
    device->head_forward = head_forward;
    device->head_backward = head_backward;
}
