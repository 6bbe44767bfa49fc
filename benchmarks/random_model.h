/* random_model.h: writes a model folder with random weights, where no real one can be fetched. */
#ifndef BENCHMARKS_RANDOM_MODEL_H
#define BENCHMARKS_RANDOM_MODEL_H
#include "engine/base/error.h"

/* `shape` is tiny, smollm2-135m, qwen3-0.6b or qwen3-4b. The tokenizer has a token for each byte,
 * and the chat format is chatml. */
bool random_model_write(const char *folder, const char *shape, Error *err);

#endif
