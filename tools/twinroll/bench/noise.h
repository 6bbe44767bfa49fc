/* noise.h: random numbers to compute on. Zeros would flatter a chip that is limited by its power.
 */
#ifndef BENCH_NOISE_H
#define BENCH_NOISE_H
#include "engine/base/rng.h"
#include "engine/model/arena.h"

/* Uniform in +-bound, as fp32 or bf16. They repeat after about a million, a prime number, so the
 * rows of a matrix still all differ. */
void noise_fill(void *host, Dtype dtype, size_t n, double bound, Rng *rng);
/* arena_acts, filled with such numbers. */
Act *noise_acts(Arena *arena, int n_rows, int width);

#endif
