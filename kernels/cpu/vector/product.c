/* product.c: cuts a product into tiles whose sums stay in registers. */
#include "kernels/cpu/vector/product.h"

#include "kernels/cpu/cpu.h"

typedef struct {
    int row, column;
    /* Each row of `b` prefetches here and moves on by `fetch_step` bytes. An integer, since it
     * may run past the end of an array. */
    uintptr_t fetch;
    size_t fetch_step;
} Tile;

typedef Vec Sums[TILE_ROWS][TILE_VECTORS];

/* Down to `multiply_tile`, `n_rows` and `n_vectors` are constants, so the loops over them vanish.
 */

ALWAYS_INLINE void add_outer_product(Sums sums, const float *a, size_t row_step, const Vec *b,
                                     int n_rows, int n_vectors) {
    UNROLLED for (int r = 0; r < n_rows; r++) {
        Vec factor = vec_of(a[r * row_step]);
        UNROLLED for (int v = 0; v < n_vectors; v++) sums[r][v] = vec_fma(factor, b[v], sums[r][v]);
    }
}

ALWAYS_INLINE void prefetch_row(uintptr_t address, int n_vectors) {
    UNROLLED for (size_t at = 0; at < n_vectors * sizeof(Vec); at += CACHE_LINE_BYTES)
        __builtin_prefetch((const void *)(address + at), 0, 2); // NOLINT(performance-no-int-to-ptr)
}

ALWAYS_INLINE void sum_floats(Sums sums, const Product *p, Tile tile, int n_rows, int n_vectors) {
    size_t row_step = p->a_transposed ? 1 : p->a_stride;
    size_t depth_step = p->a_transposed ? p->a_stride : 1;
    const float *a = p->a + tile.row * row_step, *b = p->b + tile.column;
    int last_width = p->n_columns - tile.column - (n_vectors - 1) * LANES;
    for (size_t k = 0; k < (size_t)p->depth; k++) {
        Vec row[TILE_VECTORS];
        UNROLLED for (int v = 0; v < n_vectors; v++) {
            const float *from = b + k * p->b_stride + (size_t)v * LANES;
            row[v] = v < n_vectors - 1 ? vec_load(from) : vec_load_8n(from, last_width);
        }
        if (p->upcoming) prefetch_row(tile.fetch + k * tile.fetch_step, n_vectors);
        add_outer_product(sums, a + k * depth_step, row_step, row, n_rows, n_vectors);
    }
}

ALWAYS_INLINE void sum_pairs(Sums sums, const Product *p, Tile tile, int n_rows, int n_vectors) {
    const float *a = p->a + tile.row * p->a_stride, *b = p->b + tile.column;
    for (size_t k = 0; k < (size_t)p->depth / 2; k++) {
        prefetch_row(tile.fetch + k * tile.fetch_step, n_vectors);
        UNROLLED for (int half = 0; half < 2; half++) {
            /* Hides that both halves read the same words: keeping them would spill sums. */
            __asm__ volatile("" : "+r"(b));
            Vec row[TILE_VECTORS];
            UNROLLED for (int v = 0; v < n_vectors; v++) row[v] =
                vec_widen(b + (size_t)v * LANES, half);
            add_outer_product(sums, a + 2 * k + half, p->a_stride, row, n_rows, n_vectors);
        }
        b += p->b_stride;
    }
}

ALWAYS_INLINE void store_sums(Sums sums, const Product *p, Tile tile, int n_rows, int n_vectors) {
    const Product out = *p; /* a copy, which the stores cannot alias */
    UNROLLED for (int r = 0; r < n_rows; r++) {
        UNROLLED for (int v = 0; v < n_vectors; v++) {
            int column = tile.column + v * LANES;
            int width = v < n_vectors - 1 ? LANES : out.n_columns - column;
            size_t at = (tile.row + r) * out.c_stride + column;
            Vec value = sums[r][v] * out.scale;
            if (out.bias) value += vec_load_n(out.bias + column, width);
            if (out.addend) value += vec_load_n(out.addend + at, width);
            vec_store_n(out.c + at, value, width);
        }
    }
}

ALWAYS_INLINE void multiply_tile(const Product *p, Tile tile, int n_rows, int n_vectors) {
    if (n_rows > TILE_ROWS || n_vectors > TILE_VECTORS) return;
    Sums sums;
    UNROLLED for (int r = 0; r < n_rows; r++) {
        UNROLLED for (int v = 0; v < n_vectors; v++) {
            sums[r][v] = vec_of(0);
            __builtin_prefetch(p->c + (tile.row + r) * p->c_stride + tile.column + v * LANES, 1);
        }
    }
    if (p->b_paired)
        sum_pairs(sums, p, tile, n_rows, n_vectors);
    else
        sum_floats(sums, p, tile, n_rows, n_vectors);
    store_sums(sums, p, tile, n_rows, n_vectors);
}

/* Every shape of tile that any instruction set has gets a function of its own. */
#define SHAPES_OF_WIDTH(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v) X(7, v) X(8, v)
#define SHAPES(X) SHAPES_OF_WIDTH(X, 1) SHAPES_OF_WIDTH(X, 2) SHAPES_OF_WIDTH(X, 3)
#define DEFINE_SHAPE(r, v)                                                                         \
    static void multiply_##r##x##v(const Product *p, const Tile *tile) {                           \
        multiply_tile(p, *tile, r, v);                                                             \
    }
#define LIST_SHAPE(r, v) [(r)-1][(v)-1] = multiply_##r##x##v,

SHAPES(DEFINE_SHAPE)
static void (*const MULTIPLY[8][3])(const Product *, const Tile *) = {SHAPES(LIST_SHAPE)};

/* The next tile's size, out of `n_left`. The last two share evenly, as thin tiles are slow. */
static int next_size(int n_left, int largest) {
    if (n_left <= largest) return n_left;
    return n_left < 2 * largest ? (n_left + 1) / 2 : largest;
}

void product_run(const Product *product) {
    /* The tiles down a column take turns to fetch, which spreads the traffic over their time. */
    size_t n_b_rows = product->b_paired ? product->depth / 2 : product->depth;
    size_t fetch_step = 0;
    if (product->upcoming)
        fetch_step = ceil_div(PANEL * sizeof(float), ceil_div(product->n_rows, TILE_ROWS));

    for (int column = 0; column < product->n_columns;) {
        int n_vectors = next_size(ceil_div(product->n_columns - column, LANES), TILE_VECTORS);
        const void *fetch = product->upcoming ? product->upcoming : product->b;
        Tile tile = {.column = column, .fetch = (uintptr_t)fetch, .fetch_step = fetch_step};
        while (tile.row < product->n_rows) {
            int n_rows = next_size(product->n_rows - tile.row, TILE_ROWS);
            MULTIPLY[n_rows - 1][n_vectors - 1](product, &tile);
            tile.row += n_rows;
            tile.fetch += n_b_rows * fetch_step;
        }
        column += n_vectors * LANES;
    }
}
