/* linear.c: linears and the head on free rows, in bf16, over the AVX-512 kernels.
 *
 * A product takes a piece of its depth at a time. The team rounds that piece of the input, and then
 * shares out the patches. An adapter's term joins the last piece's sums, in the same registers. */
#include <omp.h>

#include "kernels/cpu/bf16/lora.h"
#include "kernels/cpu/vector/operations.h"

/* Pieces are whole lines of a tile and whole panels. A forward band of one fits the level-2 cache.
 */
enum { DEPTH_UNIT = 2 * PANEL, MAX_DEPTH = 16 * DEPTH_UNIT };
_Static_assert(DEPTH_UNIT % LINE_DEPTH == 0, "a piece is whole lines");

/* out [n, n_columns] = in [n, depth] times the matrix and the adapter, + bias + residual. */
typedef struct {
    Direction direction;
    int n, n_columns, depth;
    float *out, *lora_hidden;
    const float *in, *bias, *residual;
    size_t out_stride, in_stride;
    Matrix matrix;
    const Lora *lora; /* or NULL */
} Job;

typedef struct {
    Pair *tiles, *hidden_tiles, *gradients;
    Pair *panels; /* [n_threads, MAX_DEPTH / 2, PANEL] */
    float *dlora_hidden;
} Scratch;

static Scratch carve_scratch(Carver *carver, Device *device, int n, int hidden_width) {
    size_t n_tiles = ceil_div(n, TILE_ROWS);
    Scratch scratch;
    scratch.panels =
        carve(carver, sizeof(Pair) * cpu_of(device)->n_threads * MAX_DEPTH / 2 * PANEL);
    scratch.tiles = carve(carver, sizeof(Pair) * n_tiles * tile_size(MAX_DEPTH));
    scratch.hidden_tiles = carve(carver, sizeof(Pair) * n_tiles * tile_size(hidden_width));
    scratch.gradients = gradients_carve_scratch(carver, n, hidden_width);
    scratch.dlora_hidden = carve_floats(carver, n, hidden_width);
    return scratch;
}

static Scratch take_scratch(Device *device, int n, const Lora *lora) {
    Carver workspace = cpu_workspace(device);
    return carve_scratch(&workspace, device, n, lora ? lora_hidden_width(lora) : 0);
}

static size_t workspace_bytes(Device *device, const Workload *workload) {
    Carver counter = {0};
    Lora widest = {.rank = workload->max_rank, .n_parts = LORA_MAX_PARTS};
    carve_scratch(&counter, device, workload->max_tokens, lora_hidden_width(&widest));
    return max_size(counter.used_bytes, ISA(workspace_bytes)(device, workload));
}

/* The matrix pairs its columns, and the backward product needs its rows paired. Writes LINE_DEPTH
 * rows by LANES columns into `to`, whose stride is PANEL, with zeros past the matrix's edges. */
static void transpose_square(Pair *to, const Matrix *matrix, int row, int column) {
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

static const Pair *transpose_panel(Pair *panels, const Matrix *matrix, Piece piece, Patch patch) {
    Pair *panel = panels + (size_t)omp_get_thread_num() * MAX_DEPTH / 2 * PANEL;
    for (int k = 0; k < piece.depth; k += LINE_DEPTH)
        for (int j = 0; j < patch.n_columns; j += LANES)
            transpose_square(panel + (size_t)k / 2 * PANEL + j, matrix, piece.first + k,
                             patch.column + j);
    return panel;
}

static bool is_last(const Job *job, Piece piece) { return piece.first + piece.depth == job->depth; }

static void prepare_tile(const Job *job, const Scratch *scratch, Piece piece, int row) {
    int n_rows = min_int(TILE_ROWS, job->n - row);
    size_t index = row / TILE_ROWS;
    Pair *tile = scratch->tiles + index * tile_size(piece.depth);
    tile_round(tile, job->in + row * job->in_stride + piece.first, job->in_stride, n_rows,
               piece.depth);
    if (!job->lora) return;
    int width = lora_hidden_width(job->lora);
    float *lora_hidden = job->lora_hidden + (size_t)row * width;
    adapter_down(lora_hidden, tile, n_rows, piece, job->lora, job->direction);
    if (is_last(job, piece))
        tile_round(scratch->hidden_tiles + index * tile_size(width), lora_hidden, width, n_rows,
                   width);
}

static void multiply_patch(const Job *job, const Scratch *scratch, Piece piece, Patch patch) {
    size_t corner = patch.row * job->out_stride + patch.column, size = tile_size(piece.depth);
    const float *addend = piece.first ? job->out : job->residual;
    TileProduct product = {.n_rows = patch.n_rows,
                           .n_columns = patch.n_columns,
                           .c = job->out + corner,
                           .c_stride = job->out_stride,
                           .addend = addend ? addend + corner : NULL,
                           .bias = job->bias && !piece.first ? job->bias + patch.column : NULL,
                           .scale = 1.0f,
                           .main = {.tiles = scratch->tiles + patch.row / TILE_ROWS * size,
                                    .tile_size = size,
                                    .stride = PANEL,
                                    .end = round_up(piece.depth, 8)}};
    if (job->lora && is_last(job, piece))
        product.extra = adapter_up(scratch->hidden_tiles, patch, job->lora, job->direction);
    const Matrix *matrix = &job->matrix;
    if (job->direction == FORWARD) {
        product.main.weights = (const Pair *)matrix_word_at(matrix, patch.column, piece.first);
        product.upcoming =
            (Upcoming){matrix_word_at(matrix, patch.column + PANEL, piece.first), SIZE_MAX, 0};
    } else {
        size_t column_bytes = PANEL * sizeof(uint16_t);
        product.main.weights = transpose_panel(scratch->panels, matrix, piece, patch);
        product.upcoming =
            (Upcoming){matrix_word_at(matrix, piece.first, (patch.column + PANEL) % matrix->n_in),
                       PANEL * column_bytes, matrix->n_in * column_bytes};
    }
    tiles_multiply(&product);
}

/* Called by every thread of a team, for which it waits. Without `out`, it writes only
 * `lora_hidden`. */
static void run_job(const Job *job, const Scratch *scratch) {
    Patches patches =
        patches_plan(job->n, job->out ? job->n_columns : 0,
                     job->direction == FORWARD ? FORWARD_BAND_ROWS : BACKWARD_BAND_ROWS);
    int step = round_up(ceil_div(job->depth, ceil_div(job->depth, MAX_DEPTH)), DEPTH_UNIT);
    for (int k = 0; k < job->depth; k += step) {
        Piece piece = {k, min_int(step, job->depth - k)};
#pragma omp for
        for (int row = 0; row < job->n; row += TILE_ROWS) prepare_tile(job, scratch, piece, row);
#pragma omp for
        for (int i = 0; i < patches.n_patches; i++)
            multiply_patch(job, scratch, piece, patches_at(&patches, i));
    }
}

/* A job with the first `n_out` rows of `matrix`, where an array that wide has stride `stride`. */
static Job plan_job(Device *device, Direction direction, void *out, const void *in,
                    const Matrix *matrix, int n, int n_out, int stride) {
    bool forward = direction == FORWARD;
    return (Job){.direction = direction,
                 .n = n,
                 .n_columns = forward ? n_out : matrix->n_in,
                 .depth = forward ? matrix->n_in : n_out,
                 .out = out,
                 .in = in,
                 .out_stride = forward ? stride : matrix->n_in,
                 .in_stride = forward ? matrix->n_in : stride,
                 .matrix = matrix_as_stored(device, matrix)};
}

static void linear_forward(Device *device, Act *y, Act *lora_hidden, const Act *x,
                           const Act *residual, const Linear *linear, const Lora *lora, int n) {
    const Matrix *weight = &linear->weight;
    Scratch scratch = take_scratch(device, n, lora);
    Job job = plan_job(device, FORWARD, y, x, weight, n, weight->n_out, weight->n_out);
    job.bias = linear->bias;
    job.residual = (const float *)residual;
    job.lora = lora;
    job.lora_hidden = (float *)lora_hidden;
#pragma omp parallel num_threads(matrix_team(device, weight, n))
    run_job(&job, &scratch);
}

static void linear_backward(Device *device, Act *dx, float *da, float *db, const Act *dy,
                            const Act *x, const Act *lora_hidden, const Linear *linear,
                            const Lora *lora, int n) {
    const Matrix *weight = &linear->weight;
    Scratch scratch = take_scratch(device, n, lora);
    Job job = plan_job(device, BACKWARD, dx, dy, weight, n, weight->n_out, weight->n_out);
    job.lora = lora;
    job.lora_hidden = scratch.dlora_hidden;
#pragma omp parallel num_threads(matrix_team(device, weight, n))
    {
        run_job(&job, &scratch);
        if (lora)
            gradients_add(da, db, (const float *)dy, (const float *)x, scratch.dlora_hidden,
                          (const float *)lora_hidden, lora, n, scratch.gradients);
    }
}

static void run_head(Device *device, Direction direction, void *out, const void *in,
                     const Matrix *head, const AllowedTokens *allowed_tokens) {
    Scratch scratch = take_scratch(device, allowed_tokens->n_rows, NULL);
    Job job = plan_job(device, direction, out, in, head, allowed_tokens->n_rows,
                       allowed_tokens->n_vocab, logits_stride(allowed_tokens));
#pragma omp parallel num_threads(matrix_team(device, head, allowed_tokens->n_rows))
    run_job(&job, &scratch);
}

static void head_forward(Device *device, float *logits, const Act *hidden, const Matrix *head,
                         const AllowedTokens *allowed_tokens) {
    if (allowed_tokens->ids)
        ISA(head_forward)(device, logits, hidden, head, allowed_tokens);
    else
        run_head(device, FORWARD, logits, hidden, head, allowed_tokens);
}

static void head_backward(Device *device, Act *dhidden, const Act *dlogits, const Matrix *head,
                          const AllowedTokens *allowed_tokens) {
    if (allowed_tokens->ids)
        ISA(head_backward)(device, dhidden, dlogits, head, allowed_tokens);
    else
        run_head(device, BACKWARD, dhidden, dlogits, head, allowed_tokens);
}

void cpu_install_bf16(Device *device) {
    cpu_of(device)->rounds_weights = true;
    device->workspace_bytes = workspace_bytes;
    device->lora_packed_bytes = adapter_packed_bytes;
    device->lora_pack = adapter_pack;
    device->linear_forward = linear_forward;
    device->linear_backward = linear_backward;
    device->head_forward = head_forward;
    device->head_backward = head_backward;
}
