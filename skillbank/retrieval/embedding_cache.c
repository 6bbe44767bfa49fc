#include "skillbank/retrieval/embedding_cache.h"

void embedding_cache_clear(EmbeddingCache *cache) {
    string_map_free(&cache->row_by_text);
    VEC_FREE(&cache->vectors);
}

static int64_t find_row(const EmbeddingCache *cache, const char *text) {
    return string_map_get(&cache->row_by_text, text, strlen(text));
}

static bool embed_missing(EmbeddingCache *cache, Key *const *keys, size_t n_keys, Error *err) {
    VEC(const char *) missing = {0};
    for (size_t i = 0; i < n_keys; i++) {
        const char *text = keys[i]->text;
        if (keys[i]->vector || find_row(cache, text) >= 0) continue;
        string_map_put(&cache->row_by_text, text, strlen(text), (int64_t)cache->row_by_text.n);
        VEC_PUSH(&missing, text);
    }
    ModelClient *client = cache->client;
    size_t n_old = cache->vectors.n;
    cache->vectors.n += missing.n * (size_t)client->embedding_width;
    VEC_RESERVE(&cache->vectors, cache->vectors.n);
    bool ok = missing.n == 0 ||
              client->embed(client, cache->vectors.items + n_old, missing.items, missing.n, err);
    VEC_FREE(&missing);
    return ok;
}

bool embedding_cache_fill(EmbeddingCache *cache, Key *const *keys, size_t n_keys, Error *err) {
    if (cache->row_by_text.keys.n + cache->vectors.n * sizeof(float) > cache->max_bytes)
        embedding_cache_clear(cache);
    if (!embed_missing(cache, keys, n_keys, err)) {
        embedding_cache_clear(cache); /* its newest rows were never written */
        return false;
    }
    size_t width = (size_t)cache->client->embedding_width;
    for (size_t k = 0; k < n_keys; k++)
        if (!keys[k]->vector)
            key_set_vector(keys[k],
                           cache->vectors.items + (size_t)find_row(cache, keys[k]->text) * width,
                           width);
    return true;
}
