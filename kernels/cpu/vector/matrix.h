/* matrix.h: weights, and their products with activations.
 *
 * A matrix is stored in panels of PANEL rows, each transposed to [n_in, PANEL] so that it is a
 * Gemm's `b`. Panels of bf16 are paired, and others are fp32.
 *
 * A GEMM with a matrix is cut into macro-tiles of its result, which threads compute apart. */
#ifndef KERNELS_CPU_VECTOR_MATRIX_H
#define KERNELS_CPU_VECTOR_MATRIX_H
#include <math.h>
#include <omp.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector/gemm.h"

/* `matrix` with the type that this device stores it in, as the functions here take it. */
static inline Matrix matrix_as_stored(Device *device, const Matrix *matrix) {
    Matrix stored = *matrix;
    if (cpu_of(device)->rounds_weights) stored.dtype = DTYPE_BF16;
    return stored;
}

static inline bool matrix_is_paired(const Matrix *matrix) { return matrix->dtype == DTYPE_BF16; }

/* The word that holds an element. Those of the next rows of its panel follow it. */
static inline float *matrix_word_at(const Matrix *matrix, int row, int column) {
    int shift = matrix_is_paired(matrix);
    size_t panel_row = (size_t)(row / PANEL) * (matrix->n_in >> shift) + (column >> shift);
    return (float *)matrix->data + panel_row * PANEL + row % PANEL;
}

/* Rounds to nearest, and ties to even. */
static inline uint32_t bf16_from_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/* It starts at a panel. */
typedef struct {
    int row, n_rows, column, n_columns;
} MacroTile;

/* A result [n_rows, n_columns] in bands of rows, each cut into `width` columns. */
typedef struct {
    int n_rows, n_columns, width, n_bands, n_macro_tiles;
} Tiling;

/* A band of a forward product's input stays in the level-2 cache while the weights pass. The
 * backward product unpacks the weights once for each band, so its bands are taller. */
enum { FORWARD_BAND_ROWS = 128, BACKWARD_BAND_ROWS = 512 };

static inline Tiling tiling_plan(int n_rows, int n_columns, int band_rows) {
    int n_bands = ceil_div(n_rows, band_rows);
    return (Tiling){n_rows, n_columns, PANEL, n_bands, n_bands * ceil_div(n_columns, PANEL)};
}

enum { BACKWARD_MAX_COLUMNS = 96 };

/* The widest macro-tiles that leave each thread several, since each reads all of its band. */
static inline Tiling tiling_plan_backward(int n_rows, int n_columns, int team) {
    enum { TILES_PER_THREAD = 6 };
    Tiling tiling = tiling_plan(n_rows, n_columns, BACKWARD_BAND_ROWS);
    int n_panels = max_int(1, tiling.n_macro_tiles / (TILES_PER_THREAD * team));
    tiling.width = min_int(n_panels * PANEL, BACKWARD_MAX_COLUMNS);
    tiling.n_macro_tiles = tiling.n_bands * ceil_div(n_columns, tiling.width);
    return tiling;
}

static inline MacroTile tiling_at(const Tiling *tiling, int index) {
    int n_across = tiling->n_macro_tiles / tiling->n_bands;
    int band = index / n_across, column = index % n_across * tiling->width;
    int n_tiles = ceil_div(tiling->n_rows, TILE_ROWS);
    int row = share_start(n_tiles, band, tiling->n_bands) * TILE_ROWS;
    int end = share_start(n_tiles, band + 1, tiling->n_bands) * TILE_ROWS;
    return (MacroTile){row, min_int(end, tiling->n_rows) - row, column,
                       min_int(tiling->width, tiling->n_columns - column)};
}

/* The threads for a product of `n` rows with `matrix`. Few rows are bound by reading it. */
static inline int matrix_team(Device *device, const Matrix *matrix, int n) {
    return cpu_team(device, (size_t)(n + 2) * matrix->n_out * matrix->n_in / LANES);
}

/* The columns that each part has in `lora_hidden`. */
static inline int lora_part_stride(const Lora *lora) {
    return lora_hidden_width(lora) / lora->n_parts;
}

/* The first output of a part. */
static inline int lora_part_start(const Lora *lora, int part) {
    int start = 0;
    for (int p = 0; p < part; p++) start += lora->part_widths[p];
    return start;
}

static inline int lora_part_of(const Lora *lora, int output) {
    int part = 0;
    while (lora_part_start(lora, part + 1) <= output) part++;
    return part;
}

#define matrix_read_row ISA(matrix_read_row)
#define matrix_forward ISA(matrix_forward)
#define matrix_alloc_scratch ISA(matrix_alloc_scratch)
#define matrix_backward ISA(matrix_backward)

void matrix_read_row(float *values, const Matrix *matrix, int row);

/* One macro-tile of y = x W' + extra + bias + residual. `residual` is laid out as `y`, or NULL. */
void matrix_forward(float *y, size_t y_stride, const float *x, const float *residual,
                    const Linear *linear, MacroTile macro, ExtraTerm extra);

/* What `matrix_backward` and a LoRA's gradients need, for all of the device's threads. */
float *matrix_alloc_scratch(Bump *bump, Device *device);

enum { SCRATCH_FLOATS = 96 * 1024 };

/* The calling thread's SCRATCH_FLOATS of it. */
static inline float *matrix_own_scratch(float *scratch) {
    return scratch + (size_t)omp_get_thread_num() * SCRATCH_FLOATS;
}

/* One macro-tile of dx = dy W + extra, over the first `n_out` rows of W. */
void matrix_backward(float *dx, const float *dy, size_t dy_stride, const Matrix *matrix, int n_out,
                     MacroTile macro, ExtraTerm extra, float *scratch);

#endif
