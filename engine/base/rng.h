/* rng.h: counter-based random numbers. A draw is a pure function of its key, and keys are derived
 * from the seed and from what the draw is for, so the order of work cannot change it. */
#ifndef BASE_RNG_H
#define BASE_RNG_H
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t key, counter;
} Rng;

/* The key for part `index` of what `key` is for. Also a hash of the pair. */
uint64_t rng_derive(uint64_t key, uint64_t index);
uint64_t rng_derive_bytes(uint64_t key, const void *bytes, size_t n_bytes);
uint64_t rng_derive_text(uint64_t key, const char *text);

uint64_t rng_next(Rng *rng);
size_t rng_below(Rng *rng, size_t n);
double rng_uniform(Rng *rng); /* in [0, 1) */
/* Fills `order` with a permutation of 0 .. n - 1. */
void rng_permutation(Rng *rng, int32_t *order, size_t n);

#endif
