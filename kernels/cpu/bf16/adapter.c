#include "kernels/cpu/bf16/adapter.h"

#include "kernels/cpu/vector/lora.h"

/* The weights of a Term. Padding is zeros. */
typedef struct {
    Pair *pairs; /* [depth / 2, stride] */
    size_t stride;
} Weights;

/* The arrays in Lora.packed, by Direction. Going up forward, each part's columns have zeros at the
 * depths of the other parts, so a patch may span several. */
typedef struct {
    Weights down[2], up[2];
    size_t n_bytes;
} Packed;

static Weights carve_weights(Carver *carver, int depth, int n_columns) {
    size_t stride = (size_t)(ceil_div(n_columns, LANES) | 1) * LANES; /* spreads over cache sets */
    return (Weights){carve(carver, depth / 2 * stride * sizeof(Pair)), stride};
}

static Packed lay_out(const Lora *lora, void *memory) {
    Carver carver = {.memory = memory, .capacity_bytes = SIZE_MAX};
    Packed packed;
    packed.down[FORWARD] = carve_weights(&carver, lora->n_in, lora_hidden_width(lora));
    packed.up[FORWARD] = carve_weights(&carver, lora_hidden_width(lora), lora->n_out);
    packed.down[BACKWARD] = carve_weights(&carver, lora->n_out, lora_part_stride(lora));
    packed.up[BACKWARD] = carve_weights(&carver, lora_hidden_width(lora), lora->n_in);
    packed.n_bytes = carver.used_bytes;
    return packed;
}

size_t adapter_packed_bytes(Device *device, const Lora *lora) {
    (void)device;
    return lay_out(lora, NULL).n_bytes;
}

static Pair *pair_at(Weights weights, int depth, int column) {
    return weights.pairs + depth / 2 * weights.stride + column;
}

/* Rounds `from` [n_rows, width] into two arrays, each given from its corner: one whose depths are
 * the rows of `from`, and one whose depths are its columns. */
static void pack_both(Weights by_row, Weights by_column, const float *from, int n_rows, int width) {
    for (int row = 0; row < n_rows; row++) {
        for (int column = 0; column < width; column++) {
            Pair value = bf16_from_float(from[(size_t)row * width + column]);
            *pair_at(by_row, row, column) |= value << row % 2 * 16;
            *pair_at(by_column, column, row) |= value << column % 2 * 16;
        }
    }
}

static Weights corner(Weights weights, int depth, int column) {
    return (Weights){pair_at(weights, depth, column), weights.stride};
}

void adapter_pack(Device *device, const Lora *lora) {
    (void)device;
    Packed packed = lay_out(lora, lora->packed);
    memset(lora->packed, 0, packed.n_bytes);
    for (int p = 0; p < lora->n_parts; p++) {
        int lora_hidden = p * lora_part_stride(lora), out = lora_part_start(lora, p);
        pack_both(corner(packed.up[BACKWARD], lora_hidden, 0),
                  corner(packed.down[FORWARD], 0, lora_hidden),
                  lora->a + (size_t)p * lora->rank * lora->n_in, lora->rank, lora->n_in);
        pack_both(corner(packed.down[BACKWARD], out, 0),
                  corner(packed.up[FORWARD], lora_hidden, out), lora->b + (size_t)out * lora->rank,
                  lora->part_widths[p], lora->rank);
    }
}

/* Completes `product`, which may have any number of columns, and runs it. */
static void add_piece(TileProduct product, Weights weights, Piece piece) {
    int n_columns = product.n_columns;
    product.main.stride = weights.stride;
    for (int column = 0; column < n_columns; column += PANEL, product.c += PANEL) {
        product.n_columns = min_int(PANEL, n_columns - column);
        product.addend = piece.first ? product.c : NULL;
        product.main.weights = pair_at(weights, piece.first, column);
        tiles_multiply(&product);
    }
}

void adapter_down(float *lora_hidden, const Pair *tile, int n_rows, Piece piece, const Lora *lora,
                  Direction direction) {
    Weights weights = lay_out(lora, lora->packed).down[direction];
    /* Forward, all parts read the whole input. Backward, each reads its own depths. */
    int n_groups = direction == FORWARD ? 1 : lora->n_parts;
    int width = lora_hidden_width(lora), n_columns = width / n_groups;
    for (int p = 0; p < n_groups; p++) {
        Term term = {.tiles = tile, .end = piece.depth};
        if (direction == BACKWARD) {
            term.first = max_int(0, lora_part_start(lora, p) - piece.first);
            term.end = min_int(piece.depth, lora_part_start(lora, p + 1) - piece.first);
            term.end = max_int(term.first, term.end);
        }
        add_piece((TileProduct){.n_rows = n_rows,
                                .n_columns = n_columns,
                                .c = lora_hidden + (size_t)p * n_columns,
                                .c_stride = width,
                                .scale = lora->scale,
                                .main = term},
                  weights, piece);
    }
}

Term adapter_up(const Pair *hidden_tiles, Patch patch, const Lora *lora, Direction direction) {
    Weights weights = lay_out(lora, lora->packed).up[direction];
    int first_part = 0, end_part = lora->n_parts;
    if (direction == FORWARD) {
        while (lora_part_start(lora, first_part + 1) <= patch.column) first_part++;
        while (lora_part_start(lora, end_part - 1) >= patch.column + patch.n_columns) end_part--;
    }
    size_t size = tile_size(lora_hidden_width(lora));
    Term term = {.tiles = hidden_tiles + patch.row / TILE_ROWS * size,
                 .tile_size = size,
                 .weights = pair_at(weights, 0, patch.column),
                 .stride = weights.stride,
                 .first = first_part * lora_part_stride(lora),
                 .end = end_part * lora_part_stride(lora)};
    for (int k = term.first; k < term.end; k += 2)
        for (int column = 0; column < patch.n_columns; column += LANES)
            __builtin_prefetch(pair_at(weights, k, patch.column + column), 0, 2);
    return term;
}
