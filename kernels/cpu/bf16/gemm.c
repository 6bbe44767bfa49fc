#include "kernels/cpu/bf16/gemm.h"

typedef Vec Sums[TILE_ROWS][TILE_VECTORS];

/* The depths of one turn of the inner loop. */
enum { STEP_DEPTH = 8 };

/* A place in a PrefetchRange. Each turn prefetches `n_lines` from there on. */
typedef struct {
    PrefetchRange rest; /* from the current run on */
    size_t offset, n_lines;
} Fetch;

ALWAYS_INLINE void fetch_lines(Fetch *fetch) {
    for (size_t i = 0; i < fetch->n_lines; i++) {
        __builtin_prefetch((const char *)fetch->rest.start + fetch->offset, 0, 2);
        fetch->offset += CACHE_LINE_BYTES;
        if (fetch->offset < fetch->rest.run_bytes) continue;
        fetch->rest.start = (const char *)fetch->rest.start + fetch->rest.stride_bytes;
        fetch->offset = 0;
    }
}

void tile_round(Bf16Pair *tile, const float *from, size_t stride, int n_rows, int depth) {
    for (int k = 0; k < depth; k += LINE_DEPTH, tile += (size_t)TILE_ROWS * LANES) {
        for (size_t r = 0; r < (size_t)n_rows; r++) {
            const float *line = from + r * stride + k;
            Vec lower = vec_load_8n(line, depth - k);
            Vec upper = vec_load_8n(line + LANES, max_int(0, depth - k - LANES));
            _mm512_storeu_si512(tile + r * LANES, (__m512i)_mm512_cvtne2ps_pbh(upper, lower));
        }
    }
}

/* In the inlined functions, `n_rows` and `n_vectors` are constants, so loops over them vanish. */

ALWAYS_INLINE void add_pair(Sums sums, const Bf16Pair *factors, const Bf16Pair *weights, int n_rows,
                            int n_vectors) {
    __m512i row[TILE_VECTORS];
    UNROLLED for (int v = 0; v < n_vectors; v++) row[v] =
        _mm512_loadu_si512(weights + (size_t)v * LANES);
    UNROLLED for (int r = 0; r < n_rows; r++) {
        __m512i factor = _mm512_set1_epi32((int)factors[(size_t)r * LANES]);
        UNROLLED for (int v = 0; v < n_vectors; v++) pairs_accumulate(&sums[r][v], factor, row[v]);
    }
}

ALWAYS_INLINE void add_term(Sums sums, const GemmTerm *term, int tile, Fetch *fetch, int n_rows,
                            int n_vectors) {
    enum { AHEAD = 4 * TILE_ROWS * LANES }; /* pairs of the tiles, which may be out of cache */
    size_t stride = term->stride, end = term->end / 2;
    for (size_t k = term->first / 2; k < end; k += STEP_DEPTH / 2) {
        const Bf16Pair *start = term->tiles + tile * term->tile_size;
        const Bf16Pair *factors = start + k / LANES * TILE_ROWS * LANES + k % LANES;
        __builtin_prefetch(start + k * TILE_ROWS + AHEAD);
        __builtin_prefetch(start + k * TILE_ROWS + AHEAD + LANES);
        fetch_lines(fetch);
        UNROLLED for (size_t i = 0; i < STEP_DEPTH / 2; i++)
            add_pair(sums, factors + i, term->weights + (k + i) * stride, n_rows, n_vectors);
    }
}

ALWAYS_INLINE void multiply_tile(const Bf16Gemm *p, int tile, Fetch *fetch, int n_rows,
                                 int n_vectors) {
    size_t corner = (size_t)tile * TILE_ROWS * p->c_stride;
    Sums sums;
    UNROLLED for (int r = 0; r < n_rows; r++) {
        UNROLLED for (int v = 0; v < n_vectors; v++) {
            size_t at = corner + r * p->c_stride + (size_t)v * LANES;
            sums[r][v] = vec_of(0);
            __builtin_prefetch(p->c + at, 1);
            if (p->addend) __builtin_prefetch(p->addend + at);
        }
    }
    for (const GemmTerm *term = &p->main; term; term = term == &p->main ? &p->extra : NULL) {
        add_term(sums, term, tile, fetch, n_rows, n_vectors);
        fetch->n_lines = 0;
    }
    const Bf16Gemm out = *p; /* a copy, which the stores cannot alias */
    __mmask16 last = first_lanes(out.n_columns - (n_vectors - 1) * LANES);
    UNROLLED for (int r = 0; r < n_rows; r++) {
        UNROLLED for (int v = 0; v < n_vectors; v++) {
            __mmask16 lanes = v < n_vectors - 1 ? first_lanes(LANES) : last;
            size_t column = (size_t)v * LANES, at = corner + r * out.c_stride + column;
            Vec value = sums[r][v] * out.scale;
            if (out.bias) value += _mm512_maskz_loadu_ps(lanes, out.bias + column);
            if (out.addend) value += _mm512_maskz_loadu_ps(lanes, out.addend + at);
            _mm512_mask_storeu_ps(out.c + at, lanes, value);
        }
    }
}

#define DEFINE_SHAPE(r, v)                                                                         \
    static void dot_##r##x##v(const Bf16Gemm *p, int tile, Fetch *fetch) {                         \
        multiply_tile(p, tile, fetch, r, v);                                                       \
    }
#define LIST_SHAPE(r, v) [(r)-1][(v)-1] = dot_##r##x##v,

SHAPES(DEFINE_SHAPE)
static void (*const DOT[TILE_ROWS][TILE_VECTORS])(const Bf16Gemm *, int,
                                                  Fetch *) = {SHAPES(LIST_SHAPE)};

void bf16_gemm_run(const Bf16Gemm *gemm) {
    enum { STEP_LINES = STEP_DEPTH / 2 * TILE_VECTORS }; /* of weights */
    int n_tiles = ceil_div(gemm->n_rows, TILE_ROWS);
    int n_vectors = ceil_div(gemm->n_columns, LANES);
    /* The tiles take turns to fetch, which spreads the traffic over their time. */
    Fetch fetch = {.rest = gemm->prefetch};
    for (int tile = 0; tile < n_tiles; tile++) {
        if (gemm->prefetch.start)
            fetch.n_lines =
                share_start(STEP_LINES, tile + 1, n_tiles) - share_start(STEP_LINES, tile, n_tiles);
        int n_rows = min_int(TILE_ROWS, gemm->n_rows - tile * TILE_ROWS);
        DOT[n_rows - 1][n_vectors - 1](gemm, tile, &fetch);
    }
}
