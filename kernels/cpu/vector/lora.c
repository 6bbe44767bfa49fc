#include "kernels/cpu/vector/lora.h"

#include "kernels/cpu/vector/arithmetic.h"
#include "kernels/cpu/vector/operations.h"

/* A thread takes BAND_ROWS rows of `dlora_hidden` at a time, or STRIP_COLUMNS features of a
 * gradient, whose sum over tokens goes GRADIENT_DEPTH at a time. */
enum { BAND_ROWS = 4 * TILE_ROWS, STRIP_COLUMNS = 96, GRADIENT_DEPTH = 128 };
_Static_assert(STRIP_COLUMNS % PANEL == 0 &&
                   (GRADIENT_DEPTH + LORA_MAX_PARTS * LORA_MAX_RANK) * STRIP_COLUMNS <=
                       SCRATCH_FLOATS,
               "a strip is whole panels, which with its sums fit in a thread's scratch");

/* The arrays in Lora.packed, each a Gemm's `b`. Three are in panels, like a Matrix. Padding is
 * zeros, and so is B' outside its parts. */
typedef struct {
    float *a_transposed; /* [lora_hidden_width / PANEL, n_in, PANEL] */
    float *b_transposed; /* [n_out / PANEL, lora_hidden_width, PANEL] */
    float *a;            /* [n_in / PANEL, lora_hidden_width, PANEL] */
    float *b;            /* [n_out, lora_part_stride] */
    size_t n_bytes;
} Packed;

static Packed lay_out(const Lora *lora, void *memory) {
    Bump bump = {.memory = memory, .capacity_bytes = SIZE_MAX};
    int width = lora_hidden_width(lora);
    Packed packed;
    packed.a_transposed = bump_floats(&bump, round_up(width, PANEL), lora->n_in);
    packed.b_transposed = bump_floats(&bump, round_up(lora->n_out, PANEL), width);
    packed.a = bump_floats(&bump, round_up(lora->n_in, PANEL), width);
    packed.b = bump_floats(&bump, lora->n_out, lora_part_stride(lora));
    packed.n_bytes = bump.used_bytes;
    return packed;
}

static size_t lora_packed_bytes(Device *device, const Lora *lora) {
    (void)device;
    return lay_out(lora, NULL).n_bytes;
}

static void pack_part(Packed packed, const Lora *lora, int part) {
    int width = lora_hidden_width(lora), stride = lora_part_stride(lora), first = part * stride;
    size_t rank = lora->rank, n_in = lora->n_in;
    const float *a = lora->a + part * rank * n_in;
    for (int r = 0; r < lora->rank; r += LANES)
        floats_transpose(panels_at(packed.a_transposed, lora->n_in, 0, first + r), PANEL,
                         a + r * n_in, n_in, min_int(LANES, lora->rank - r), lora->n_in);
    panels_pack(panels_at(packed.a, width, first, 0), width, a, n_in, lora->rank, lora->n_in);
    int end = lora_part_start(lora, part + 1);
    for (int row = lora_part_start(lora, part); row < end; row++) {
        float *column = panels_at(packed.b_transposed, width, first, row);
        for (size_t r = 0; r < rank; r++) column[r * PANEL] = lora->b[row * rank + r];
        floats_copy(packed.b + (size_t)row * stride, lora->b + row * rank, lora->rank);
    }
}

/* Overwrites lora->packed from A and B. */
static void lora_pack(Device *device, const Lora *lora) {
    Packed packed = lay_out(lora, lora->packed);
    device->zero(device, lora->packed, packed.n_bytes);
    for (int p = 0; p < lora->n_parts; p++) pack_part(packed, lora, p);
}

void lora_shrink_forward(float *lora_hidden, const float *x, const Lora *lora, int n) {
    float *panels = lay_out(lora, lora->packed).a_transposed;
    int width = lora_hidden_width(lora);
    Tiling tiling = tiling_plan(n, width, FORWARD_BAND_ROWS / 4);
#pragma omp for
    for (int i = 0; i < tiling.n_macro_tiles; i++) {
        MacroTile macro = tiling_at(&tiling, i);
        gemm_run(&(Gemm){.n_rows = macro.n_rows,
                         .n_columns = macro.n_columns,
                         .depth = lora->n_in,
                         .c = lora_hidden + (size_t)macro.row * width + macro.column,
                         .c_stride = width,
                         .scale = lora->scale,
                         .a = x + (size_t)macro.row * lora->n_in,
                         .a_stride = lora->n_in,
                         .b = panels_at(panels, lora->n_in, 0, macro.column),
                         .b_stride = PANEL});
    }
}

void lora_shrink_backward(float *dlora_hidden, const float *dy, const Lora *lora, int n) {
    Packed packed = lay_out(lora, lora->packed);
    size_t width = lora_hidden_width(lora), stride = lora_part_stride(lora);
#pragma omp for
    for (int row = 0; row < n; row += BAND_ROWS) {
        for (int p = 0; p < lora->n_parts; p++) {
            int first = lora_part_start(lora, p);
            gemm_run(&(Gemm){.n_rows = min_int(BAND_ROWS, n - row),
                             .n_columns = (int)stride,
                             .depth = lora->part_widths[p],
                             .c = dlora_hidden + row * width + p * stride,
                             .c_stride = width,
                             .scale = lora->scale,
                             .a = dy + (size_t)row * lora->n_out + first,
                             .a_stride = lora->n_out,
                             .b = packed.b + first * stride,
                             .b_stride = stride});
        }
    }
}

/* The product of parts `first` to `last` of `hidden` with `panels`. */
static ExtraTerm expand(const float *hidden, float *panels, const Lora *lora, MacroTile macro,
                        int first, int last) {
    int width = lora_hidden_width(lora), stride = lora_part_stride(lora);
    return (ExtraTerm){.depth = (last - first) * stride + lora->rank,
                       .a = hidden + (size_t)macro.row * width + (size_t)first * stride,
                       .a_stride = width,
                       .b = panels_at(panels, width, first * stride, macro.column)};
}

ExtraTerm lora_expand_forward(const float *lora_hidden, const Lora *lora, MacroTile macro) {
    return expand(lora_hidden, lay_out(lora, lora->packed).b_transposed, lora, macro,
                  lora_part_of(lora, macro.column),
                  lora_part_of(lora, macro.column + macro.n_columns - 1));
}

ExtraTerm lora_expand_backward(const float *dlora_hidden, const Lora *lora, MacroTile macro) {
    return expand(dlora_hidden, lay_out(lora, lora->packed).a, lora, macro, 0, lora->n_parts - 1);
}

/* Rows of an array, or some of their columns. */
typedef struct {
    const float *start;
    size_t stride;
    int width;
} Columns;

/* Returns hidden' strip, summed over `n` tokens: [hidden.width, STRIP_COLUMNS], in `scratch`. The
 * strip is copied, since rows that lie a multiple of 4 KiB apart would share one set of a cache. */
static const float *sum_over_tokens(float *scratch, Columns hidden, Columns strip, int n) {
    float *panels = matrix_own_scratch(scratch);
    float *sums = panels + (size_t)GRADIENT_DEPTH * STRIP_COLUMNS;
    for (int first = 0; first < n; first += GRADIENT_DEPTH) {
        int depth = min_int(GRADIENT_DEPTH, n - first);
        panels_pack(panels, depth, strip.start + first * strip.stride, strip.stride, depth,
                    strip.width);
        for (int column = 0; column < strip.width; column += PANEL)
            gemm_run(&(Gemm){.n_rows = hidden.width,
                             .n_columns = min_int(PANEL, strip.width - column),
                             .depth = depth,
                             .c = sums + column,
                             .c_stride = STRIP_COLUMNS,
                             .addend = first ? sums + column : NULL,
                             .scale = 1.0f,
                             .a = hidden.start + first * hidden.stride,
                             .a_stride = hidden.stride,
                             .a_transposed = true,
                             .b = panels_at(panels, depth, 0, column),
                             .b_stride = PANEL});
    }
    return sums;
}

void lora_add_gradients(float *da, float *db, const float *dy, const float *x,
                        const float *dlora_hidden, const float *lora_hidden, const Lora *lora,
                        int n, float *scratch) {
    int width = lora_hidden_width(lora), stride = lora_part_stride(lora);
    size_t rank = lora->rank;
#pragma omp for schedule(dynamic) nowait
    for (int column = 0; column < lora->n_in; column += STRIP_COLUMNS) {
        Columns hidden = {dlora_hidden, width, width - stride + lora->rank};
        Columns strip = {x + column, lora->n_in, min_int(STRIP_COLUMNS, lora->n_in - column)};
        const float *sums = sum_over_tokens(scratch, hidden, strip, n);
        for (size_t r = 0; r < lora->n_parts * rank; r++)
            floats_add(da + r * lora->n_in + column,
                       sums + (r / rank * stride + r % rank) * STRIP_COLUMNS, 1.0f, strip.width);
    }
    for (int p = 0; p < lora->n_parts; p++) {
        int end = lora_part_start(lora, p + 1);
#pragma omp for schedule(dynamic) nowait
        for (int row = lora_part_start(lora, p); row < end; row += STRIP_COLUMNS) {
            Columns hidden = {lora_hidden + (size_t)p * stride, width, lora->rank};
            Columns strip = {dy + row, lora->n_out, min_int(STRIP_COLUMNS, end - row)};
            const float *sums = sum_over_tokens(scratch, hidden, strip, n);
            for (int i = 0; i < strip.width; i++)
                for (size_t r = 0; r < rank; r++)
                    db[(row + i) * rank + r] += sums[r * STRIP_COLUMNS + i];
        }
    }
}

void ISA(install_lora)(Device *device) {
    device->lora_packed_bytes = lora_packed_bytes;
    device->lora_pack = lora_pack;
}
