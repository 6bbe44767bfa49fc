/* gemm.c: cuts a GEMM into micro-tiles, whose sums stay in registers. */
#include "kernels/cpu/vector/gemm.h"

typedef struct {
    int row, column;
    const char *fetch; /* each row of `b` prefetches here, and moves on by `fetch_step` */
    size_t fetch_step;
} Tile;

typedef Vec Sums[TILE_ROWS][TILE_VECTORS];

/* A tile's rows of `a`. Two pointers and the small multiples of one step reach them all. */
typedef struct {
    const float *upper, *lower;
    size_t row_step;
    Vec *held; /* [TILE_ROWS]: with FMA_BY_LANE, each row's factors for a run of LANES depths */
} Factors;

/* In place of a depth's lane in `held`, where its factors are loaded one by one. */
enum { NO_LANE = -1 };

ALWAYS_INLINE void accumulate(Vec *sum, Vec a, Vec b) {
#ifdef ISA_AVX2
    /* Left to choose among this instruction's forms, GCC 12 spills sums and halves the speed. */
    __asm__("vfmadd231ps %2, %1, %0" : "+x"(*sum) : "x"(a), "x"(b));
#else
    *sum = vec_fma(a, b, *sum);
#endif
}

/* In the inlined functions, `lane`, `n_rows` and `n_vectors` are constants, so loops over them
 * vanish. */

ALWAYS_INLINE Factors first_factors(const float *a, int row, size_t row_step, Vec *held,
                                    int n_rows) {
    const float *upper = a + row * row_step;
    return (Factors){upper, upper + n_rows / 2 * row_step, row_step, held};
}

/* Adds the outer product of the factors and `b`, and moves on to the next depth. */
ALWAYS_INLINE void add_depth(Sums sums, Factors *a, size_t depth_step, const Vec *b, int lane,
                             int n_rows, int n_vectors) {
    OPAQUE(a->upper);
    OPAQUE(a->lower);
    UNROLLED for (int r = 0; r < n_rows; r++) {
        const float *from =
            r < n_rows / 2 ? a->upper + r * a->row_step : a->lower + (r - n_rows / 2) * a->row_step;
        if (lane == 0) a->held[r] = vec_load(from);
        Vec factor = vec_of(lane == NO_LANE ? *from : a->held[r][lane]);
        UNROLLED for (int v = 0; v < n_vectors; v++) accumulate(&sums[r][v], factor, b[v]);
    }
    size_t n_loaded = lane == NO_LANE ? 1 : lane == 0 ? LANES : 0;
    a->upper += n_loaded * depth_step;
    a->lower += n_loaded * depth_step;
}

ALWAYS_INLINE void fetch_ahead(Tile *tile, int n_vectors) {
    UNROLLED for (size_t at = 0; at < n_vectors * sizeof(Vec); at += CACHE_LINE_BYTES)
        __builtin_prefetch(tile->fetch + at, 0, 2);
    tile->fetch += tile->fetch_step;
}

ALWAYS_INLINE void add_floats(Sums sums, Factors *a, size_t depth_step, const float **b,
                              size_t b_stride, int last_width, int lane, int n_rows,
                              int n_vectors) {
    OPAQUE(*b);
    Vec row[TILE_VECTORS];
    UNROLLED for (int v = 0; v < n_vectors; v++) {
        const float *from = *b + (size_t)v * LANES;
        row[v] = v < n_vectors - 1 ? vec_load(from) : vec_load_8n(from, last_width);
    }
    *b += b_stride;
    add_depth(sums, a, depth_step, row, lane, n_rows, n_vectors);
}

ALWAYS_INLINE void sum_floats(Sums sums, const Gemm *p, Tile tile, int last_width, bool transposed,
                              int n_rows, int n_vectors) {
    enum { RUN = 4 };
    _Static_assert(!FMA_BY_LANE || (int)RUN == LANES, "a run is one vector of each row's factors");
    Vec held[TILE_ROWS];
    Factors a = first_factors(p->a, tile.row, transposed ? 1 : p->a_stride, held, n_rows);
    size_t depth_step = transposed ? p->a_stride : 1, b_stride = p->b_stride;
    const float *b = p->b + tile.column;
    int n_left = p->depth;
    for (; n_left >= RUN; n_left -= RUN) {
        /* The hint leaves a GEMM that fetches nothing with one taken branch in its loop. */
        if (__builtin_expect(tile.fetch_step != 0, 0))
            UNROLLED for (int i = 0; i < RUN; i++) fetch_ahead(&tile, n_vectors);
        UNROLLED for (int lane = 0; lane < RUN; lane++)
            add_floats(sums, &a, depth_step, &b, b_stride, last_width,
                       FMA_BY_LANE && !transposed ? lane : NO_LANE, n_rows, n_vectors);
    }
    for (; n_left > 0; n_left--)
        add_floats(sums, &a, depth_step, &b, b_stride, last_width, NO_LANE, n_rows, n_vectors);
}

/* Adds two depths. `lane` is the first's. */
ALWAYS_INLINE void add_pairs(Sums sums, Factors *a, const float **b, Tile *tile, int lane,
                             int n_rows, int n_vectors) {
    fetch_ahead(tile, n_vectors);
    UNROLLED for (int half = 0; half < 2; half++) {
        OPAQUE(*b);
        Vec row[TILE_VECTORS];
        UNROLLED for (int v = 0; v < n_vectors; v++) row[v] =
            vec_widen(*b + (size_t)v * LANES, half);
        add_depth(sums, a, 1, row, lane == NO_LANE ? NO_LANE : lane + half, n_rows, n_vectors);
    }
}

ALWAYS_INLINE void sum_pairs(Sums sums, const Gemm *p, Tile tile, int n_rows, int n_vectors) {
    Vec held[TILE_ROWS];
    Factors a = first_factors(p->a, tile.row, p->a_stride, held, n_rows);
    const float *b = p->b + tile.column;
    size_t b_stride = p->b_stride;
    int n_left = p->depth / 2;
    for (; FMA_BY_LANE && n_left >= LANES / 2; n_left -= LANES / 2)
        UNROLLED for (int lane = 0; lane < LANES; lane += 2, b += b_stride)
            add_pairs(sums, &a, &b, &tile, lane, n_rows, n_vectors);
    for (; n_left > 0; n_left--, b += b_stride)
        add_pairs(sums, &a, &b, &tile, NO_LANE, n_rows, n_vectors);
}

#define FOR_EACH_SUM(r, v)                                                                         \
    UNROLLED for (size_t r = 0; (r) < (size_t)n_rows; (r)++)                                       \
        UNROLLED for (size_t v = 0; (v) < (size_t)n_vectors; (v)++)

/* The last vector of each row has `last_width` columns. */
ALWAYS_INLINE void store_sums(Sums sums, const Gemm *p, Tile tile, int last_width, int n_rows,
                              int n_vectors) {
    int widths[TILE_VECTORS];
    UNROLLED for (int v = 0; v < n_vectors; v++) widths[v] = v < n_vectors - 1 ? LANES : last_width;
    size_t stride = p->c_stride, corner = tile.row * stride + tile.column;
    float *c = p->c + corner;
    if (p->scale != 1.0f)
        FOR_EACH_SUM (r, v) sums[r][v] *= p->scale;
    if (p->bias)
        FOR_EACH_SUM (r, v) sums[r][v] += vec_load_n(p->bias + tile.column + v * LANES, widths[v]);
    if (p->addend)
        FOR_EACH_SUM (r, v)
            sums[r][v] += vec_load_n(p->addend + corner + r * stride + v * LANES, widths[v]);
    FOR_EACH_SUM (r, v) vec_store_n(c + r * stride + v * LANES, sums[r][v], widths[v]);
}

ALWAYS_INLINE void multiply_tile(const Gemm *p, Tile tile, int n_rows, int n_vectors) {
    Sums sums;
    const float *c = p->c + tile.row * p->c_stride + tile.column;
    FOR_EACH_SUM (r, v) {
        sums[r][v] = vec_of(0);
        if (v * sizeof(Vec) % CACHE_LINE_BYTES == 0)
            __builtin_prefetch(c + r * p->c_stride + v * LANES, 1);
    }
    int last_width = p->n_columns - tile.column - (n_vectors - 1) * LANES;
    if (p->b_paired)
        sum_pairs(sums, p, tile, n_rows, n_vectors);
    else if (p->a_transposed)
        sum_floats(sums, p, tile, last_width, true, n_rows, n_vectors);
    else
        sum_floats(sums, p, tile, last_width, false, n_rows, n_vectors);
    OPAQUE(p);
    if (p->extra.depth) {
        Gemm extra = {.depth = p->extra.depth,
                      .a = p->extra.a,
                      .a_stride = p->extra.a_stride,
                      .b = p->extra.b,
                      .b_stride = PANEL};
        sum_floats(sums, &extra, (Tile){.row = tile.row, .column = tile.column}, LANES, false,
                   n_rows, n_vectors);
    }
    if (last_width >= LANES)
        store_sums(sums, p, tile, LANES, n_rows, n_vectors);
    else
        store_sums(sums, p, tile, last_width, n_rows, n_vectors);
}

/* Goes down a column, and leaves `next` below the last tile. */
ALWAYS_INLINE void multiply_tiles(const Gemm *p, Tile *next, int n_tiles, int n_rows,
                                  int n_vectors) {
    if (n_rows > TILE_ROWS || n_vectors > TILE_VECTORS) return;
    for (int t = 0; t < n_tiles; t++) {
        OPAQUE(p);
        multiply_tile(p, *next, n_rows, n_vectors);
        next->row += n_rows;
        next->fetch += (p->depth >> p->b_paired) * next->fetch_step;
    }
}

#define DEFINE_SHAPE(r, v)                                                                         \
    static void multiply_##r##x##v(const Gemm *p, Tile *next, int n_tiles) {                       \
        multiply_tiles(p, next, n_tiles, r, v);                                                    \
    }
#define LIST_SHAPE(r, v) [(r)-1][(v)-1] = multiply_##r##x##v,

/* NEON's tiles are a vector wider than the others. */
#define ALL_SHAPES(X) SHAPES(X) SHAPES_OF_WIDTH(X, 4)

ALL_SHAPES(DEFINE_SHAPE)
static void (*const MULTIPLY[8][4])(const Gemm *, Tile *, int) = {ALL_SHAPES(LIST_SHAPE)};

/* The next tile's width, out of `n_left` vectors. The last two share evenly. */
static int next_width(int n_left) {
    if (n_left <= TILE_VECTORS) return n_left;
    return n_left < 2 * TILE_VECTORS ? (n_left + 1) / 2 : TILE_VECTORS;
}

void gemm_run(const Gemm *gemm) {
    /* Thin tiles are slow, so their heights differ by one at most. */
    int n_tiles = ceil_div(gemm->n_rows, TILE_ROWS), height = ceil_div(gemm->n_rows, n_tiles);
    int n_lower = n_tiles * height - gemm->n_rows;
    /* The tiles down a column take turns to fetch, which spreads the traffic over their time. */
    size_t fetch_step = gemm->prefetch ? ceil_div(PANEL * sizeof(float), n_tiles) : 0;
    for (int column = 0; column < gemm->n_columns;) {
        int n_vectors = next_width(ceil_div(gemm->n_columns - column, LANES));
        const void *fetch = gemm->prefetch ? gemm->prefetch : gemm->b;
        Tile tile = {.column = column, .fetch = fetch, .fetch_step = fetch_step};
        MULTIPLY[height - 1][n_vectors - 1](gemm, &tile, n_tiles - n_lower);
        if (n_lower) MULTIPLY[height - 2][n_vectors - 1](gemm, &tile, n_lower);
        column += n_vectors * LANES;
    }
}
