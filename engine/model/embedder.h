/* embedder.h: texts to unit vectors, with a BERT encoder or a decoder such as Qwen3-Embedding,
 * pooled as the folder's sentence-transformers files say. */
#ifndef MODEL_EMBEDDER_H
#define MODEL_EMBEDDER_H
#include "engine/model/arena.h"

/* A text is cut off at the model's own limit, or here. */
enum { EMBEDDER_MAX_TEXT_TOKENS = 8192 };

typedef struct Embedder Embedder;

/* Checks `model`, a folder or a hub name, and allocates nothing on the device. Borrows `device`. */
bool embedder_open(Embedder **out, Device *device, const char *model, Error *err);
bool embedder_load(Embedder *embedder, Error *err);
/* Accepts NULL. */
void embedder_destroy(Embedder *embedder);

int embedder_width(const Embedder *embedder);
/* Of weights and activations. */
size_t embedder_bytes(const Embedder *embedder);
Workload embedder_workload(const Embedder *embedder);

/* Writes `vectors` [n_texts, width]. A text that is too long loses its end. If it holds `mark`,
 * which may be NULL, it first loses the end of what stands before the last one. */
bool embedder_run(Embedder *embedder, float *vectors, const char *const *texts, size_t n_texts,
                  const char *mark, Error *err);

#endif
