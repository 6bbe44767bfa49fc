/* random_model.h: random weights in the shape of a real model, and random activations. Zeros would
 * flatter a chip that is limited by its power. */
#ifndef BENCH_RANDOM_MODEL_H
#define BENCH_RANDOM_MODEL_H
#include "engine/base/rng.h"
#include "engine/model/arena.h"

/* Uniform in +-bound, as fp32 or bf16. They repeat after about a million, a prime number, so the
 * rows of a matrix still all differ. */
void noise_fill(void *host, Dtype dtype, size_t n, double bound, Rng *rng);
/* arena_acts, filled with such numbers. */
Act *noise_acts(Arena *arena, int n_rows, int width);

/* Writes a model folder, with the chatml format and a token for each byte. `shape` is one that
 * bench.shape names. The folder must hold no model yet. A compact one has the same weights in a
 * file the size of the largest matrix, which only twinroll reads. */
bool random_model_write(const char *folder, const char *shape, bool is_compact, Error *err);

#endif
