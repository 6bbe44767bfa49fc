#include "engine/base/rng.h"

#include <string.h>

#include "kernels/formulas.h"

uint64_t rng_derive(uint64_t key, uint64_t index) {
    return mix_bits(mix_bits(key + 0x632be59bd9b4e019ULL) + 0x9e3779b97f4a7c15ULL * (index + 1));
}

uint64_t rng_derive_bytes(uint64_t key, const void *bytes, size_t n_bytes) {
    const uint8_t *all = bytes;
    size_t at = 0;
    for (uint64_t word = 0; n_bytes - at >= sizeof word; at += sizeof word) {
        memcpy(&word, all + at, sizeof word);
        key = rng_derive(key, word);
    }
    /* The last word is built in a register: short keys are the tokenizer's hot path. */
    uint64_t last = 0;
    for (size_t i = n_bytes; i > at; i--) last = last << 8 | all[i - 1];
    if (at < n_bytes) key = rng_derive(key, last);
    return rng_derive(key, n_bytes);
}

uint64_t rng_derive_text(uint64_t key, const char *text) {
    return rng_derive_bytes(key, text, strlen(text));
}

uint64_t rng_next(Rng *rng) { return rng_derive(rng->key, rng->counter++); }

size_t rng_below(Rng *rng, size_t n) { return (size_t)(rng_next(rng) % n); }

double rng_uniform(Rng *rng) { return (double)(rng_next(rng) >> 11) * 0x1p-53; }

void rng_permutation(Rng *rng, int32_t *order, size_t n) {
    for (size_t i = 0; i < n; i++) {
        size_t place = rng_below(rng, i + 1);
        if (place != i) order[i] = order[place];
        order[place] = (int32_t)i;
    }
}
