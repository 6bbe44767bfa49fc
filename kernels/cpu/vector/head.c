/* head.c: the matrices with a row for each token: embedding tables and the output head. */
#include <omp.h>

#include "kernels/cpu/vector/arithmetic.h"
#include "kernels/cpu/vector/matrix.h"
#include "kernels/cpu/vector/operations.h"

/* Room for each thread to unpack one row. */
static float *alloc_rows(Bump *bump, Device *device, int width) {
    return bump_floats(bump, cpu_of(device)->n_threads, width);
}

static const float *unpack_row(float *scratch, const Matrix *matrix, int row) {
    float *values = scratch + (size_t)omp_get_thread_num() * matrix->n_in;
    matrix_read_row(values, matrix, row);
    return values;
}

size_t ISA(head_workspace_bytes)(Device *device, const Workload *workload) {
    Bump dense = {0}, sparse = {0};
    matrix_alloc_scratch(&dense, device);
    alloc_rows(&sparse, device, workload->max_width);
    return max_size(dense.used_bytes, sparse.used_bytes);
}

/* y[i] = table[ids[i]], added to y [n, n_in] if `accumulate`. */
static void embedding_forward(Device *device, Act *y, const Matrix *table, const int32_t *ids,
                              int n, bool accumulate) {
    Matrix stored = matrix_as_stored(device, table);
    size_t width = table->n_in;
    Bump workspace = cpu_workspace(device);
    float *scratch = alloc_rows(&workspace, device, table->n_in);
#pragma omp parallel for num_threads(cpu_team(device, 4 * width * n))
    for (int i = 0; i < n; i++) {
        float *row = (float *)y + i * width;
        if (accumulate)
            floats_add(row, unpack_row(scratch, &stored, ids[i]), 1.0f, table->n_in);
        else
            matrix_read_row(row, &stored, ids[i]);
    }
}

/* logits [n_rows, n_vocab] = hidden [n_rows, n_in] head'. Overwrites. */
static void dense_forward(Device *device, float *logits, const float *hidden, const Matrix *head,
                          const AllowedTokens *allowed) {
    Linear linear = {.weight = *head};
    Tiling tiling = tiling_plan(allowed->n_rows, allowed->n_vocab, FORWARD_BAND_ROWS);
#pragma omp parallel for num_threads(matrix_team(device, head, allowed->n_rows))
    for (int i = 0; i < tiling.n_macro_tiles; i++)
        matrix_forward(logits, logits_stride(allowed), hidden, NULL, &linear, tiling_at(&tiling, i),
                       (ExtraTerm){0});
}

/* dhidden [n_rows, n_in] = dlogits [n_rows, n_vocab] head. Overwrites. */
static void dense_backward(Device *device, float *dhidden, const float *dlogits, const Matrix *head,
                           const AllowedTokens *allowed) {
    Bump workspace = cpu_workspace(device);
    float *scratch = matrix_alloc_scratch(&workspace, device);
    int team = matrix_team(device, head, allowed->n_rows);
    Tiling tiling = tiling_plan_backward(allowed->n_rows, head->n_in, team);
#pragma omp parallel for num_threads(team)
    for (int i = 0; i < tiling.n_macro_tiles; i++)
        matrix_backward(dhidden, dlogits, logits_stride(allowed), head, allowed->n_vocab,
                        tiling_at(&tiling, i), (ExtraTerm){0}, scratch);
}

static int sparse_team(Device *device, const Matrix *head, const AllowedTokens *allowed) {
    return cpu_team(device, (size_t)allowed->starts[allowed->n_rows] * head->n_in);
}

/* Constrained decoding: logits[i] = hidden[r] . head[ids[i]] for row r's allowed tokens i. */
static void sparse_forward(Device *device, float *logits, const float *hidden, const Matrix *head,
                           const AllowedTokens *allowed) {
    Bump workspace = cpu_workspace(device);
    float *scratch = alloc_rows(&workspace, device, head->n_in);
#pragma omp parallel for num_threads(sparse_team(device, head, allowed))
    for (int r = 0; r < allowed->n_rows; r++)
        for (int i = allowed->starts[r]; i < allowed->starts[r + 1]; i++)
            logits[i] = floats_dot(hidden + (size_t)r * head->n_in,
                                   unpack_row(scratch, head, allowed->ids[i]), head->n_in);
}

/* dhidden[r] = the sum of dlogits[i] head[ids[i]] over row r's allowed tokens i. Overwrites. */
static void sparse_backward(Device *device, float *dhidden, const float *dlogits,
                            const Matrix *head, const AllowedTokens *allowed) {
    Bump workspace = cpu_workspace(device);
    float *scratch = alloc_rows(&workspace, device, head->n_in);
#pragma omp parallel for num_threads(sparse_team(device, head, allowed))
    for (int r = 0; r < allowed->n_rows; r++) {
        float *row = dhidden + (size_t)r * head->n_in;
        memset(row, 0, head->n_in * sizeof *row);
        for (int i = allowed->starts[r]; i < allowed->starts[r + 1]; i++)
            floats_add(row, unpack_row(scratch, head, allowed->ids[i]), dlogits[i], head->n_in);
    }
}

void ISA(head_forward)(Device *device, float *logits, const Act *hidden, const Matrix *head,
                       const AllowedTokens *allowed) {
    Matrix stored = matrix_as_stored(device, head);
    if (allowed->ids)
        sparse_forward(device, logits, (const float *)hidden, &stored, allowed);
    else
        dense_forward(device, logits, (const float *)hidden, &stored, allowed);
}

void ISA(head_backward)(Device *device, Act *dhidden, const Act *dlogits, const Matrix *head,
                        const AllowedTokens *allowed) {
    Matrix stored = matrix_as_stored(device, head);
    if (allowed->ids)
        sparse_backward(device, (float *)dhidden, (const float *)dlogits, &stored, allowed);
    else
        dense_backward(device, (float *)dhidden, (const float *)dlogits, &stored, allowed);
}

void ISA(install_head)(Device *device) {
    device->embedding_forward = embedding_forward;
    device->head_forward = ISA(head_forward);
    device->head_backward = ISA(head_backward);
}
