#include "kernels/cpu/bf16/gradients.h"

#include "kernels/cpu/vector/arithmetic.h"
#include "kernels/cpu/vector/lora.h"

/* A thread takes LANES ranks of STRIP_COLUMNS features, and goes down BLOCK_TOKENS at a time. */
enum { STRIP_COLUMNS = 192, BLOCK_TOKENS = 32 };

typedef float Strip[LANES][STRIP_COLUMNS];

/* An array with a row for each token. */
typedef struct {
    const float *values;
    size_t stride;
    int n_tokens;
} Rows;

Pair *gradients_carve_scratch(Carver *carver, int n, int hidden_width) {
    return carve(carver, sizeof(Pair) * round_up(n, 2) * hidden_width);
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
static void add_block(Strip strip, const Pair *narrow, Rows wide, int first, int column,
                      int n_columns) {
    Vec sums[LANES];
    __mmask16 lanes = first_lanes(n_columns - column);
    UNROLLED for (int r = 0; r < LANES; r++) sums[r] = vec_load(&strip[r][column]);
    for (int token = first; token < min_int(first + BLOCK_TOKENS, wide.n_tokens); token += 2) {
        const float *later = wide.values + (token + BLOCK_TOKENS) * wide.stride + column;
        __builtin_prefetch(later, 0, 2);
        __builtin_prefetch(later + wide.stride, 0, 2);
        __m512i pairs = pair_tokens(wide, token, column, lanes);
        const Pair *factors = narrow + (size_t)token / 2 * LANES;
        UNROLLED for (int r = 0; r < LANES; r++)
            pairs_accumulate(&sums[r], _mm512_set1_epi32((int)factors[r]), pairs);
    }
    UNROLLED for (int r = 0; r < LANES; r++) vec_store(&strip[r][column], sums[r]);
}

/* strip = narrow' wide, where `narrow` is [n_tokens / 2, LANES]. */
static void sum_strip(Strip strip, const Pair *narrow, Rows wide, int n_columns) {
    memset(strip, 0, sizeof(Strip));
    for (int first = 0; first < wide.n_tokens; first += BLOCK_TOKENS)
        for (int column = 0; column < n_columns; column += LANES)
            add_block(strip, narrow, wide, first, column, n_columns);
}

/* Gradient [rank, n_columns] += narrow' wide, or its transpose if `transposed`. */
static void add_part(float *gradient, bool transposed, const Pair *narrow, Rows wide, int rank,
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
static void pair_hidden(Pair *pairs, const float *lora_hidden, int n, int width) {
    size_t n_pairs = ceil_div(n, 2);
#pragma omp for
    for (int token = 0; token < n; token += 2)
        for (int column = 0; column < width; column += LANES)
            _mm512_storeu_si512(
                pairs + column * n_pairs + (size_t)token / 2 * LANES,
                pair_tokens((Rows){lora_hidden, width, n}, token, column, first_lanes(LANES)));
}

void gradients_add(float *da, float *db, const float *dy, const float *x, const float *dlora_hidden,
                   const float *lora_hidden, const Lora *lora, int n, Pair *scratch) {
    size_t part_size = (size_t)ceil_div(n, 2) * lora_part_stride(lora), rank = lora->rank;
    Pair *dhidden_pairs = scratch, *hidden_pairs = scratch + lora->n_parts * part_size;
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
