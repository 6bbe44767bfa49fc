#include "kernels/cpu/vector/matrix.h"
#include "kernels/dtype.h"

#include <omp.h>

#include "kernels/cpu/vector/arithmetic.h"
#include "kernels/cpu/vector/operations.h"

/* GEMMs go this deep at a time, so that a k-block of a panel stays in cache for a whole band. */
enum { MAX_DEPTH = 768 };
_Static_assert(MAX_DEPTH % PANEL == 0, "a k-block of the backward GEMM is whole panels");

static size_t matrix_bytes(Device *device, const Matrix *matrix) {
    Matrix stored = matrix_as_stored(device, matrix);
    size_t element_bytes = matrix_is_paired(&stored) ? sizeof(uint16_t) : sizeof(float);
    return (size_t)round_up(matrix->n_out, PANEL) * matrix->n_in * element_bytes;
}

static float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Stores the elements of `host` from `first` on as one row. */
static void fill_row(const Matrix *matrix, int row, const char *host, Dtype dtype, size_t first) {
    float *words = matrix_word_at(matrix, row, 0);
    size_t n_in = matrix->n_in;
    if (!matrix_is_paired(matrix)) {
        for (size_t i = 0; i < n_in; i++) words[i * PANEL] = dtype_read(host, dtype, first + i);
        return;
    }
    for (size_t i = 0; i < n_in; i += 2) {
        uint32_t pair;
        if (dtype == DTYPE_BF16)
            memcpy(&pair, host + (first + i) * sizeof(uint16_t), sizeof pair);
        else
            pair = bf16_from_float(dtype_read(host, dtype, first + i)) |
                   bf16_from_float(dtype_read(host, dtype, first + i + 1)) << 16;
        memcpy(words + i / 2 * PANEL, &pair, sizeof pair);
    }
}

/* Overwrites rows [first_row, first_row + n_rows) of the panels with host [n_rows, n_in]. */
static void matrix_fill(Device *device, const Matrix *matrix, const void *host, Dtype host_dtype,
                        int first_row, int n_rows) {
    Matrix stored = matrix_as_stored(device, matrix);
#pragma omp parallel for num_threads(cpu_team(device, (size_t)n_rows * matrix->n_in))
    for (int r = 0; r < n_rows; r++)
        fill_row(&stored, first_row + r, host, host_dtype, (size_t)r * matrix->n_in);
}

/* Overwrites LANES rows from `row` on, which is a multiple of LANES, with zeros past the last. */
static void pack_rows(const Matrix *matrix, const float *values, int row) {
    int n_rows = min_int(LANES, matrix->n_out - row);
    for (int column = 0; column < matrix->n_in; column += LANES) {
        int width = min_int(LANES, matrix->n_in - column);
        Vec square[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) square[i] =
            i < n_rows ? vec_load_8n(values + (size_t)(row + i) * matrix->n_in + column, width)
                       : vec_of(0);
        vec_transpose(square);
        float *words = matrix_word_at(matrix, row, column);
        for (int i = 0; i < width; i++) vec_store(words + (size_t)i * PANEL, square[i]);
    }
}

static void matrix_pack(Device *device, const Matrix *matrix, const float *values) {
    Matrix stored = matrix_as_stored(device, matrix);
    if (matrix_is_paired(&stored)) {
        matrix_fill(device, matrix, values, DTYPE_F32, 0, matrix->n_out);
        return;
    }
#pragma omp parallel for num_threads(cpu_team(device, (size_t)matrix->n_out * matrix->n_in))
    for (int row = 0; row < matrix->n_out; row += LANES) pack_rows(matrix, values, row);
}

void matrix_read_row(float *values, const Matrix *matrix, int row) {
    const float *words = matrix_word_at(matrix, row, 0);
    size_t n_in = matrix->n_in;
    if (!matrix_is_paired(matrix)) {
        for (size_t i = 0; i < n_in; i++) values[i] = words[i * PANEL];
        return;
    }
    for (size_t i = 0; i < n_in; i += 2) {
        uint32_t pair;
        memcpy(&pair, words + i / 2 * PANEL, sizeof pair);
        values[i] = float_from_bits(pair << 16);
        values[i + 1] = float_from_bits(pair & 0xffff0000U);
    }
}

void matrix_forward(float *y, size_t y_stride, const float *x, const float *residual,
                    const Linear *linear, MacroTile macro) {
    const Matrix *matrix = &linear->weight;
    size_t corner = macro.row * y_stride + macro.column;
    Gemm gemm = {.n_rows = macro.n_rows,
                 .n_columns = macro.n_columns,
                 .c = y + corner,
                 .c_stride = y_stride,
                 .addend = residual ? residual + corner : NULL,
                 .bias = linear->bias ? linear->bias + macro.column : NULL,
                 .scale = 1.0f,
                 .a_stride = matrix->n_in,
                 .b_stride = PANEL,
                 .b_paired = matrix_is_paired(matrix)};
    int k_block = round_up(ceil_div(matrix->n_in, ceil_div(matrix->n_in, MAX_DEPTH)), 8);
    for (int k = 0; k < matrix->n_in; k += k_block) {
        gemm.depth = min_int(k_block, matrix->n_in - k);
        gemm.a = x + (size_t)macro.row * matrix->n_in + k;
        gemm.b = matrix_word_at(matrix, macro.column, k);
        gemm.prefetch = matrix_word_at(matrix, macro.column, k + gemm.depth);
        gemm_run(&gemm);
        gemm.addend = gemm.c;
        gemm.bias = NULL;
    }
}

float *matrix_alloc_scratch(Bump *bump, Device *device) {
    return bump_floats(bump, cpu_of(device)->n_threads, (size_t)MAX_DEPTH * PANEL);
}

/* Writes LANES rows of `matrix` by up to LANES columns into `to`, whose stride is PANEL. */
static void unpack_square(float *to, const Matrix *matrix, int row, int column) {
    const float *words = matrix_word_at(matrix, row, column);
    size_t n_columns = matrix->n_in - column;
    Vec square[LANES];
    UNROLLED for (size_t i = 0; i < LANES; i++) {
        if (i >= 8 && i >= n_columns)
            square[i] = vec_of(0);
        else if (matrix_is_paired(matrix))
            square[i] = vec_widen(words + i / 2 * PANEL, i % 2 != 0);
        else
            square[i] = vec_load(words + i * PANEL);
    }
    vec_transpose(square);
    UNROLLED for (size_t i = 0; i < LANES; i++) vec_store(to + i * PANEL, square[i]);
}

void matrix_backward(float *dx, const float *dy, size_t dy_stride, const Matrix *matrix, int n_out,
                     MacroTile macro, float *scratch) {
    float *unpacked = scratch + (size_t)omp_get_thread_num() * MAX_DEPTH * PANEL;
    Gemm gemm = {.n_rows = macro.n_rows,
                 .n_columns = macro.n_columns,
                 .c = dx + (size_t)macro.row * matrix->n_in + macro.column,
                 .c_stride = matrix->n_in,
                 .scale = 1.0f,
                 .a_stride = dy_stride,
                 .b = unpacked,
                 .b_stride = PANEL};
    int k_block = round_up(ceil_div(n_out, ceil_div(n_out, MAX_DEPTH)), PANEL);
    for (int k = 0; k < n_out; k += k_block) {
        gemm.depth = min_int(k_block, n_out - k);
        gemm.a = dy + macro.row * dy_stride + k;
        for (int i = 0; i < gemm.depth; i += LANES)
            for (int j = 0; j < macro.n_columns; j += LANES)
                unpack_square(unpacked + (size_t)i * PANEL + j, matrix, k + i, macro.column + j);
        gemm_run(&gemm);
        gemm.addend = gemm.c;
    }
}

void ISA(install_matrix)(Device *device) {
    device->matrix_bytes = matrix_bytes;
    device->matrix_fill = matrix_fill;
    device->matrix_pack = matrix_pack;
}
