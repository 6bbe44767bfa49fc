#include "kernels/cpu/vector/matrix.h"
#include "kernels/dtype.h"

#include "kernels/cpu/vector/arithmetic.h"
#include "kernels/cpu/vector/operations.h"

/* GEMMs go this deep at a time, so that a k-block of a panel stays in cache for a whole band. */
enum { MAX_DEPTH = 768 };
_Static_assert(MAX_DEPTH % PANEL == 0, "a k-block of the backward GEMM is whole panels");
_Static_assert(BACKWARD_MAX_COLUMNS % PANEL == 0 &&
                   MAX_DEPTH * BACKWARD_MAX_COLUMNS <= SCRATCH_FLOATS,
               "a macro-tile's k-block is whole panels, which fit in a thread's scratch");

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
                    const Linear *linear, MacroTile macro, ExtraTerm extra) {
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
        if (k + gemm.depth == matrix->n_in) gemm.extra = extra;
        gemm_run(&gemm);
        gemm.addend = gemm.c;
        gemm.bias = NULL;
    }
}

float *matrix_alloc_scratch(Bump *bump, Device *device) {
    return bump_floats(bump, cpu_of(device)->n_threads, SCRATCH_FLOATS);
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

/* Writes rows [first, first + depth) of `matrix`, by the macro-tile's columns, as panels. */
static void unpack_k_block(float *panels, const Matrix *matrix, int first, int depth,
                           MacroTile macro) {
    enum { ROWS_AHEAD = 4 * PANEL };
    size_t square_bytes = LANES * LANES * (matrix_is_paired(matrix) ? 2 : 4);
    for (int row = 0; row < depth; row += PANEL) {
        const char *later = (char *)matrix_word_at(matrix, first + row + ROWS_AHEAD, macro.column);
        for (int column = 0; column < macro.n_columns; column += LANES) {
            for (int i = row; i < row + PANEL; i += LANES, later += square_bytes) {
                for (size_t at = 0; at < square_bytes; at += CACHE_LINE_BYTES)
                    __builtin_prefetch(later + at, 0, 2);
                unpack_square(panels_at(panels, MAX_DEPTH, i, column), matrix, first + i,
                              macro.column + column);
            }
        }
    }
}

void matrix_backward(float *dx, const float *dy, size_t dy_stride, const Matrix *matrix, int n_out,
                     MacroTile macro, ExtraTerm extra, float *scratch) {
    enum { STRIP_ROWS = 4 * TILE_ROWS }; /* of `dy`, which stay in cache while the panels pass */
    float *panels = matrix_own_scratch(scratch);
    int k_block = round_up(ceil_div(n_out, ceil_div(n_out, MAX_DEPTH)), PANEL);
    for (int k = 0; k < n_out; k += k_block) {
        int depth = min_int(k_block, n_out - k);
        unpack_k_block(panels, matrix, k, depth, macro);
        for (int row = 0; row < macro.n_rows; row += STRIP_ROWS) {
            for (int column = 0; column < macro.n_columns; column += PANEL) {
                float *c = dx + (size_t)(macro.row + row) * matrix->n_in + macro.column + column;
                Gemm gemm = {.n_rows = min_int(STRIP_ROWS, macro.n_rows - row),
                             .n_columns = min_int(PANEL, macro.n_columns - column),
                             .depth = depth,
                             .c = c,
                             .c_stride = matrix->n_in,
                             .addend = k ? c : NULL,
                             .scale = 1.0f,
                             .a = dy + (macro.row + row) * dy_stride + k,
                             .a_stride = dy_stride,
                             .b = panels_at(panels, MAX_DEPTH, 0, column),
                             .b_stride = PANEL};
                if (extra.depth && k + depth == n_out)
                    gemm.extra = (ExtraTerm){extra.depth, extra.a + row * extra.a_stride,
                                             extra.a_stride, extra.b + column * extra.a_stride};
                gemm_run(&gemm);
            }
        }
    }
}

void ISA(install_matrix)(Device *device) {
    device->matrix_bytes = matrix_bytes;
    device->matrix_fill = matrix_fill;
    device->matrix_pack = matrix_pack;
}
