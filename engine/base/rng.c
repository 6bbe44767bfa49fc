#include "engine/base/rng.h"

#include <string.h>

#include "kernels/formulas.h"

uint64_t rng_derive(uint64_t key, uint64_t index) {
    return mix_bits(mix_bits(key + 0x632be59bd9b4e019ULL) + 0x9e3779b97f4a7c15ULL * (index + 1));
}

uint64_t rng_derive_bytes(uint64_t key, const void *bytes, size_t n_bytes) {
    for (size_t at = 0; at < n_bytes; at += sizeof key) {
        uint64_t word = 0;
        size_t n_left = n_bytes - at;
        memcpy(&word, (const char *)bytes + at, n_left < sizeof word ? n_left : sizeof word);
        key = rng_derive(key, word);
    }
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
