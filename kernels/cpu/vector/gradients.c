/* gradients.c: the gradients of matrices, biases, norms and embeddings. All are in fp32, whatever
 * the weights' precision. */
#include <omp.h>

#include "kernels/cpu/vector/gemm.h"
#include "kernels/cpu/vector/operations.h"
#include "kernels/cpu/vector/rows.h"

/* dy' x goes DEPTH tokens at a time. The team copies those rows of `x` into panels. Each thread
 * then transposes BAND_ROWS columns of `dy`, which stay in its level-2 cache while the panels pass.
 */
enum { DEPTH = 256, BAND_ROWS = 80, BAND_STRIDE = DEPTH + 16, STRIP_COLUMNS = 64 };

typedef struct {
    float *panels; /* [n_in / PANEL, DEPTH, PANEL] */
    float *bands;  /* [n_threads, BAND_ROWS, BAND_STRIDE] */
} Scratch;

static Scratch alloc_scratch(Bump *bump, Device *device, int n_in) {
    Scratch scratch;
    scratch.panels = bump_floats(bump, DEPTH, round_up(n_in, PANEL));
    scratch.bands = bump_floats(bump, cpu_of(device)->n_threads, (size_t)BAND_ROWS * BAND_STRIDE);
    return scratch;
}

size_t ISA(gradients_workspace_bytes)(Device *device, const Workload *workload) {
    Bump products = {0}, sums = {0};
    alloc_scratch(&products, device, workload->max_width);
    alloc_parts(&sums, max_int(workload->max_width, workload->heads.dim));
    return max_size(products.used_bytes, sums.used_bytes);
}

/* Every thread of a team calls it, and waits for the others. */
static void pack_panels(float *panels, const float *x, int n_in, int depth) {
#pragma omp for
    for (int t = 0; t < depth; t++)
        panels_pack(panels_at(panels, DEPTH, t, 0), DEPTH, x + (size_t)t * n_in, n_in, 1, n_in);
}

static void add_band(float *dweight, const float *band, float *panels, int n_rows, int n_in,
                     int depth) {
    for (int column = 0; column < n_in; column += PANEL)
        gemm_run(&(Gemm){.n_rows = n_rows,
                         .n_columns = min_int(PANEL, n_in - column),
                         .depth = depth,
                         .c = dweight + column,
                         .c_stride = n_in,
                         .addend = dweight + column,
                         .scale = 1.0f,
                         .a = band,
                         .a_stride = BAND_STRIDE,
                         .b = panels_at(panels, DEPTH, 0, column),
                         .b_stride = PANEL});
}

/* dweight [n_out, n_in] += dy' x, for `x` [n, n_in]. */
static void add_product(Device *device, float *dweight, const float *dy, size_t dy_stride,
                        const float *x, int n_out, int n_in, int n) {
    Bump workspace = cpu_workspace(device);
    Scratch scratch = alloc_scratch(&workspace, device, n_in);
    int step = ceil_div(n, ceil_div(n, DEPTH));
#pragma omp parallel num_threads(cpu_team(device, (size_t)(n + 2) * n_out * n_in / LANES))
    for (int first = 0; first < n; first += step) {
        float *band = scratch.bands + (size_t)omp_get_thread_num() * BAND_ROWS * BAND_STRIDE;
        int depth = min_int(step, n - first);
        pack_panels(scratch.panels, x + (size_t)first * n_in, n_in, depth);
#pragma omp for schedule(dynamic)
        for (int row = 0; row < n_out; row += BAND_ROWS) {
            int n_rows = min_int(BAND_ROWS, n_out - row);
            floats_transpose(band, BAND_STRIDE, dy + first * dy_stride + row, dy_stride, depth,
                             n_rows);
            add_band(dweight + (size_t)row * n_in, band, scratch.panels, n_rows, n_in, depth);
        }
    }
}

static void matrix_gradient(Device *device, float *dweight, const Act *dy, const Act *x,
                            const Matrix *weight, int n) {
    add_product(device, dweight, (const float *)dy, weight->n_out, (const float *)x, weight->n_out,
                weight->n_in, n);
}

/* In the next three, rows may repeat, so threads share out the columns. */

static void bias_gradient(Device *device, float *dbias, const Act *dy, int n, int width) {
#pragma omp parallel for num_threads(row_team(device, n, width))
    for (int column = 0; column < width; column += STRIP_COLUMNS)
        for (int i = 0; i < n; i++)
            floats_add(dbias + column, row_at(dy, i, width) + column, 1.0f,
                       min_int(STRIP_COLUMNS, width - column));
}

static void embedding_gradient(Device *device, float *dtable, const Act *dy, const int32_t *ids,
                               int n, int width) {
#pragma omp parallel for num_threads(row_team(device, n, width))
    for (int column = 0; column < width; column += STRIP_COLUMNS)
        for (int i = 0; i < n; i++)
            floats_add(dtable + (size_t)ids[i] * width + column, row_at(dy, i, width) + column,
                       1.0f, min_int(STRIP_COLUMNS, width - column));
}

static void head_gradient(Device *device, float *dhead, const Act *dlogits, const Act *hidden,
                          const Matrix *head, const AllowedTokens *allowed) {
    const float *factors = (const float *)dlogits;
    int width = head->n_in, n = allowed->n_rows;
    if (!allowed->ids) {
        add_product(device, dhead, factors, logits_stride(allowed), (const float *)hidden,
                    allowed->n_vocab, width, n);
        return;
    }
#pragma omp parallel for num_threads(row_team(device, allowed->starts[n], width))
    for (int column = 0; column < width; column += STRIP_COLUMNS)
        for (int r = 0; r < n; r++)
            for (int i = allowed->starts[r]; i < allowed->starts[r + 1]; i++)
                floats_add(dhead + (size_t)allowed->ids[i] * width + column,
                           row_at(hidden, r, width) + column, factors[i],
                           min_int(STRIP_COLUMNS, width - column));
}

static void rmsnorm_gradient(Device *device, float *dweight, const Act *dy, const Act *x,
                             const Norm *norm, Strided vectors) {
    Bump workspace = cpu_workspace(device);
    float *parts = alloc_parts(&workspace, norm->width);
    size_t width = norm->width;
#pragma omp parallel for num_threads(row_team(device, vectors.n, width *vectors.n_vectors))
    for (int p = 0; p < SUM_PARTS; p++)
        for (int r = share_start(vectors.n, p, SUM_PARTS);
             r < share_start(vectors.n, p + 1, SUM_PARTS); r++)
            for (int v = 0; v < vectors.n_vectors; v++)
                rmsnorm_row_gradient(parts + p * width, row_at(dy, r, vectors.stride) + v * width,
                                     row_at(x, r, vectors.stride) + v * width, norm);
    add_parts(dweight, parts, norm->width);
}

void ISA(install_gradients)(Device *device) {
    device->matrix_gradient = matrix_gradient;
    device->bias_gradient = bias_gradient;
    device->rmsnorm_gradient = rmsnorm_gradient;
    device->embedding_gradient = embedding_gradient;
    device->head_gradient = head_gradient;
}
