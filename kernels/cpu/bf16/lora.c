#include "kernels/cpu/bf16/lora.h"

#include "kernels/cpu/vector/arithmetic.h"

/* The weights of a GemmTerm. Padding is zeros. */
typedef struct {
    Bf16Pair *pairs; /* [depth / 2, stride] */
    size_t stride;
} Weights;

/* The arrays in Lora.packed, by Direction. Expanding forward, each part's columns have zeros at the
 * depths of the other parts, so a macro-tile may span several. */
typedef struct {
    Weights shrink[2], expand[2];
    size_t n_bytes;
} Packed;

static Weights alloc_weights(Bump *bump, int depth, int n_columns) {
    size_t stride = (size_t)(ceil_div(n_columns, LANES) | 1) * LANES; /* spreads over cache sets */
    return (Weights){bump_alloc(bump, depth / 2 * stride * sizeof(Bf16Pair)), stride};
}

static Packed lay_out(const Lora *lora, void *memory) {
    Bump bump = {.memory = memory, .capacity_bytes = SIZE_MAX};
    Packed packed;
    packed.shrink[FORWARD] = alloc_weights(&bump, lora->n_in, lora_hidden_width(lora));
    packed.expand[FORWARD] = alloc_weights(&bump, lora_hidden_width(lora), lora->n_out);
    packed.shrink[BACKWARD] = alloc_weights(&bump, lora->n_out, lora_part_stride(lora));
    packed.expand[BACKWARD] = alloc_weights(&bump, lora_hidden_width(lora), lora->n_in);
    packed.n_bytes = bump.used_bytes;
    return packed;
}

size_t bf16_lora_packed_bytes(Device *device, const Lora *lora) {
    (void)device;
    return lay_out(lora, NULL).n_bytes;
}

static Bf16Pair *pair_at(Weights weights, int depth, int column) {
    return weights.pairs + depth / 2 * weights.stride + column;
}

/* Rounds `from` [n_rows, width] into two arrays, each given from its corner: one whose depths are
 * the rows of `from`, and one whose depths are its columns. */
static void pack_both(Weights by_row, Weights by_column, const float *from, int n_rows, int width) {
    for (int row = 0; row < n_rows; row++) {
        for (int column = 0; column < width; column++) {
            Bf16Pair value = bf16_from_float(from[(size_t)row * width + column]);
            *pair_at(by_row, row, column) |= value << row % 2 * 16;
            *pair_at(by_column, column, row) |= value << column % 2 * 16;
        }
    }
}

static Weights corner(Weights weights, int depth, int column) {
    return (Weights){pair_at(weights, depth, column), weights.stride};
}

void bf16_lora_pack(Device *device, const Lora *lora) {
    (void)device;
    Packed packed = lay_out(lora, lora->packed);
    memset(lora->packed, 0, packed.n_bytes);
    for (int p = 0; p < lora->n_parts; p++) {
        int hidden = p * lora_part_stride(lora), out = lora_part_start(lora, p);
        pack_both(corner(packed.expand[BACKWARD], hidden, 0),
                  corner(packed.shrink[FORWARD], 0, hidden),
                  lora->a + (size_t)p * lora->rank * lora->n_in, lora->rank, lora->n_in);
        pack_both(corner(packed.shrink[BACKWARD], out, 0),
                  corner(packed.expand[FORWARD], hidden, out), lora->b + (size_t)out * lora->rank,
                  lora->part_widths[p], lora->rank);
    }
}

/* Completes `gemm`, which may have any number of columns, and runs it. */
static void add_k_block(Bf16Gemm gemm, Weights weights, KBlock k_block) {
    int n_columns = gemm.n_columns;
    gemm.main.stride = weights.stride;
    for (int column = 0; column < n_columns; column += PANEL, gemm.c += PANEL) {
        gemm.n_columns = min_int(PANEL, n_columns - column);
        gemm.addend = k_block.first ? gemm.c : NULL;
        gemm.main.weights = pair_at(weights, k_block.first, column);
        bf16_gemm_run(&gemm);
    }
}

void bf16_lora_shrink(float *lora_hidden, const Bf16Pair *tile, int n_rows, KBlock k_block,
                      const Lora *lora, Direction direction) {
    Weights weights = lay_out(lora, lora->packed).shrink[direction];
    /* Forward, all parts read the whole input. Backward, each reads its own depths. */
    int n_groups = direction == FORWARD ? 1 : lora->n_parts;
    int width = lora_hidden_width(lora), n_columns = width / n_groups;
    for (int p = 0; p < n_groups; p++) {
        GemmTerm term = {.tiles = tile, .end = k_block.depth};
        if (direction == BACKWARD) {
            term.first = max_int(0, lora_part_start(lora, p) - k_block.first);
            term.end = min_int(k_block.depth, lora_part_start(lora, p + 1) - k_block.first);
            term.end = max_int(term.first, term.end);
        }
        add_k_block((Bf16Gemm){.n_rows = n_rows,
                               .n_columns = n_columns,
                               .c = lora_hidden + (size_t)p * n_columns,
                               .c_stride = width,
                               .scale = lora->scale,
                               .main = term},
                    weights, k_block);
    }
}

GemmTerm bf16_lora_expand(const Bf16Pair *hidden_tiles, MacroTile macro, const Lora *lora,
                          Direction direction) {
    Weights weights = lay_out(lora, lora->packed).expand[direction];
    int first_part = 0, end_part = lora->n_parts;
    if (direction == FORWARD) {
        first_part = lora_part_of(lora, macro.column);
        end_part = lora_part_of(lora, macro.column + macro.n_columns - 1) + 1;
    }
    size_t size = tile_size(lora_hidden_width(lora));
    GemmTerm term = {.tiles = hidden_tiles + macro.row / TILE_ROWS * size,
                     .tile_size = size,
                     .weights = pair_at(weights, 0, macro.column),
                     .stride = weights.stride,
                     .first = first_part * lora_part_stride(lora),
                     .end = end_part * lora_part_stride(lora)};
    for (int k = term.first; k < term.end; k += 2)
        for (int column = 0; column < macro.n_columns; column += LANES)
            __builtin_prefetch(pair_at(weights, k, macro.column + column), 0, 2);
    return term;
}

/* The gradients are sums over tokens, so here a Bf16Pair holds one column of two consecutive
 * tokens. */

/* A thread takes LANES ranks of STRIP_COLUMNS features, and goes down BLOCK_TOKENS at a time. */
enum { STRIP_COLUMNS = 192, BLOCK_TOKENS = 32 };

typedef float Strip[LANES][STRIP_COLUMNS];

/* An array with a row for each token. */
typedef struct {
    const float *values;
    size_t stride;
    int n_tokens;
} Rows;

Bf16Pair *bf16_lora_alloc_scratch(Bump *bump, int n, int hidden_width) {
    return bump_alloc(bump, sizeof(Bf16Pair) * round_up(n, 2) * hidden_width);
}

/* Up to LANES columns of `token` and of the next, which is zeros past the end. */
ALWAYS_INLINE __m512i pair_tokens(Rows rows, int token, int column, __mmask16 lanes) {
    const float *first = rows.values + token * rows.stride + column;
    Vec second = _mm512_maskz_loadu_ps(token + 1 < rows.n_tokens ? lanes : 0, first + rows.stride);
    __m512bh halves = _mm512_cvtne2ps_pbh(second, _mm512_maskz_loadu_ps(lanes, first));
    return _mm512_permutexvar_epi16((__m512i)(lane_numbers() * 0x10001 + (LANES << 16)),
                                    (__m512i)halves);
}

/* Adds a block of tokens to LANES columns of the strip. */
static void add_block(Strip strip, const Bf16Pair *narrow, Rows wide, int first, int column,
                      int n_columns) {
    Vec sums[LANES];
    __mmask16 lanes = first_lanes(n_columns - column);
    UNROLLED for (int r = 0; r < LANES; r++) sums[r] = vec_load(&strip[r][column]);
    for (int token = first; token < min_int(first + BLOCK_TOKENS, wide.n_tokens); token += 2) {
        const float *later = wide.values + (token + BLOCK_TOKENS) * wide.stride + column;
        __builtin_prefetch(later, 0, 2);
        __builtin_prefetch(later + wide.stride, 0, 2);
        __m512i pairs = pair_tokens(wide, token, column, lanes);
        const Bf16Pair *factors = narrow + (size_t)token / 2 * LANES;
        UNROLLED for (int r = 0; r < LANES; r++)
            pairs_accumulate(&sums[r], _mm512_set1_epi32((int)factors[r]), pairs);
    }
    UNROLLED for (int r = 0; r < LANES; r++) vec_store(&strip[r][column], sums[r]);
}

/* strip = narrow' wide, where `narrow` is [n_tokens / 2, LANES]. */
static void sum_strip(Strip strip, const Bf16Pair *narrow, Rows wide, int n_columns) {
    memset(strip, 0, sizeof(Strip));
    for (int first = 0; first < wide.n_tokens; first += BLOCK_TOKENS)
        for (int column = 0; column < n_columns; column += LANES)
            add_block(strip, narrow, wide, first, column, n_columns);
}

/* Gradient [rank, n_columns] += narrow' wide, or its transpose if `transposed`. */
static void add_part(float *gradient, bool transposed, const Bf16Pair *narrow, Rows wide, int rank,
                     int n_columns) {
    size_t n_pairs = ceil_div(wide.n_tokens, 2);
#pragma omp for nowait
    for (int column = 0; column < n_columns; column += STRIP_COLUMNS) {
        int width = min_int(STRIP_COLUMNS, n_columns - column);
        for (int first = 0; first < rank; first += LANES) {
            _Alignas(Vec) Strip strip;
            sum_strip(strip, narrow + first * n_pairs,
                      (Rows){wide.values + column, wide.stride, wide.n_tokens}, width);
            for (size_t r = first; r < (size_t)min_int(first + LANES, rank); r++) {
                if (transposed)
                    for (size_t i = 0; i < (size_t)width; i++)
                        gradient[(column + i) * rank + r] += strip[r - first][i];
                else
                    floats_add(gradient + r * n_columns + column, strip[r - first], 1.0f, width);
            }
        }
    }
}

/* Rounds `lora_hidden` [n, width] into [width / LANES, n / 2, LANES], and waits for the team. */
static void pair_hidden(Bf16Pair *pairs, const float *lora_hidden, int n, int width) {
    size_t n_pairs = ceil_div(n, 2);
#pragma omp for
    for (int token = 0; token < n; token += 2)
        for (int column = 0; column < width; column += LANES)
            _mm512_storeu_si512(
                pairs + column * n_pairs + (size_t)token / 2 * LANES,
                pair_tokens((Rows){lora_hidden, width, n}, token, column, first_lanes(LANES)));
}

void bf16_lora_add_gradients(float *da, float *db, const float *dy, const float *x,
                             const float *dlora_hidden, const float *lora_hidden, const Lora *lora,
                             int n, Bf16Pair *scratch) {
    size_t part_size = (size_t)ceil_div(n, 2) * lora_part_stride(lora), rank = lora->rank;
    Bf16Pair *dhidden_pairs = scratch, *hidden_pairs = scratch + lora->n_parts * part_size;
    pair_hidden(dhidden_pairs, dlora_hidden, n, lora_hidden_width(lora));
    pair_hidden(hidden_pairs, lora_hidden, n, lora_hidden_width(lora));
    for (int p = 0; p < lora->n_parts; p++) {
        int first = lora_part_start(lora, p);
        add_part(da + p * rank * lora->n_in, false, dhidden_pairs + p * part_size,
                 (Rows){x, lora->n_in, n}, lora->rank, lora->n_in);
        add_part(db + first * rank, true, hidden_pairs + p * part_size,
                 (Rows){dy + first, lora->n_out, n}, lora->rank, lora->part_widths[p]);
    }
}
