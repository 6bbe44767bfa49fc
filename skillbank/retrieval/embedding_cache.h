/* embedding_cache.h: remembers the embeddings of recent texts, since rollouts repeat them. */
#ifndef SKILLBANK_RETRIEVAL_EMBEDDING_CACHE_H
#define SKILLBANK_RETRIEVAL_EMBEDDING_CACHE_H
#include "engine/base/string_map.h"
#include "engine/rollout/memory.h"
#include "skillbank/retrieval/key.h"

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
bool embedding_cache_fill(EmbeddingCache *cache, Key *const *keys, size_t n_keys, Error *err);
/* Frees what is cached. The cache stays usable. */
void embedding_cache_clear(EmbeddingCache *cache);

#endif
