/* random_model.h: writes a model folder with random weights, in the shape of a real model. The
 * tokenizer has a token for each byte, and the chat format is chatml. */
#ifndef BENCH_RANDOM_MODEL_H
#define BENCH_RANDOM_MODEL_H
#include "engine/base/error.h"

/* `shape` is one that bench.shape names. The folder must hold no model yet. */
bool random_model_write(const char *folder, const char *shape, Error *err);
/* The same weights in a file the size of the largest matrix, which only twinroll reads. */
bool random_model_write_compact(const char *folder, const char *shape, Error *err);

#endif
