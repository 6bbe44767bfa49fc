#include "skillbank/retrieval/int8_index.h"

#include <math.h>

/* The compiler vectorises a block's sum, which these limits keep within 32 bits. */
enum { BLOCK = 128, MAX_KEY_LEVEL = INT8_MAX, MAX_QUERY_LEVEL = INT16_MAX };
/* Far more than the rounding errors of the floats in a bound. */
static const float MARGIN = 1e-5f;

static size_t pad_width(size_t width) { return (width + BLOCK - 1) / BLOCK * BLOCK; }

/* Returns new levels [pad_width]. */
static int16_t *round_key(Int8Scale *rounding, const RetrievalKey *key, size_t width,
                          int max_level) {
    int16_t *levels = NEW_ARRAY(int16_t, pad_width(width));
    float largest = 0;
    for (size_t i = 0; i < width; i++) largest = MAX(largest, fabsf(key->vector[i]));
    double step = (double)largest / max_level, slack_square = 0;
    for (size_t i = 0; i < width; i++) {
        levels[i] = (int16_t)lrint(key->vector[i] / step);
        double remainder = key->vector[i] - levels[i] * step;
        slack_square += remainder * remainder;
    }
    *rounding = (Int8Scale){.step = (float)(step / sqrt(key->square)),
                            .slack = (float)sqrt(slack_square / key->square)};
    return levels;
}

void int8_index_add(Int8Index *int8_index, const RetrievalKey *key, size_t width) {
    Int8Scale rounding;
    AUTO_FREE int16_t *levels = round_key(&rounding, key, width, MAX_KEY_LEVEL);
    VEC_PUSH(&int8_index->keys, rounding);
    for (size_t i = 0; i < pad_width(width); i++) VEC_PUSH(&int8_index->levels, (int8_t)levels[i]);
}

static int64_t dot(const int16_t *query, const int8_t *key, size_t padded_width) {
    int64_t total = 0;
    for (size_t first = 0; first < padded_width; first += BLOCK) {
        int32_t sum = 0;
        for (size_t i = 0; i < BLOCK; i++) sum += query[first + i] * (int16_t)key[first + i];
        total += sum;
    }
    return total;
}

/* With q' and k' the rounded vectors, q k = q' k' + (q - q') k' + q (k - k'). */
void int8_index_bound(float *ceilings, const Int8Index *int8_index, const RetrievalKey *query,
                      size_t width) {
    Int8Scale own;
    AUTO_FREE int16_t *levels = round_key(&own, query, width, MAX_QUERY_LEVEL);
    size_t padded_width = pad_width(width);
    for (size_t k = 0; k < int8_index->keys.n; k++) {
        Int8Scale key = int8_index->keys.items[k];
        float product =
            (float)dot(levels, int8_index->levels.items + k * padded_width, padded_width);
        ceilings[k] =
            product * own.step * key.step + own.slack * (1 + key.slack) + key.slack + MARGIN;
    }
}

void int8_index_free(Int8Index *int8_index) {
    VEC_FREE(&int8_index->keys);
    VEC_FREE(&int8_index->levels);
}
