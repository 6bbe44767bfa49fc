/* embedding.h: retrieval keys with their embeddings, and a cache of recent ones, since rollouts
 * repeat their texts. */
#ifndef SKILLBANK_RETRIEVAL_EMBEDDING_H
#define SKILLBANK_RETRIEVAL_EMBEDDING_H
#include "engine/base/string_map.h"
#include "engine/base/text.h"
#include "engine/rollout/memory.h"

/* Owns both. */
typedef struct {
    char *text;
    float *vector; /* NULL until it is first needed */
    double square; /* of its length, which is 1 only up to rounding */
} RetrievalKey;

/* A new string: what is stored and looked up for a situation. That is the task alone where
 * `observation` is NULL. */
char *retrieval_key(const char *task, const char *observation);

/* Copies the vector. */
void key_set_vector(RetrievalKey *key, const float *vector, size_t width);
/* Of two keys with vectors. It is exactly 1 for equal vectors, which so pass any threshold. */
double key_cosine(const RetrievalKey *a, const RetrievalKey *b, size_t width);
void key_free(RetrievalKey *key);

enum { EMBEDDING_CACHE_BYTES = 32 << 20 };

/* Set the first two members and leave the rest zero. */
typedef struct {
    ModelClient *client; /* borrowed */
    size_t max_bytes;    /* of texts and vectors; a call that finds more starts afresh */
    StringMap row_by_text;
    Floats vectors; /* [row_by_text.n, embedding_width] */
} EmbeddingCache;

/* Gives a vector to each key that has none; one may be listed twice. It calls ModelClient.embed at
 * most once, with the distinct texts that are not cached. */
bool embedding_cache_fill(EmbeddingCache *cache, RetrievalKey *const *keys, size_t n_keys,
                          Error *err);
/* Frees what is cached. The cache stays usable. */
void embedding_cache_clear(EmbeddingCache *cache);

#endif
