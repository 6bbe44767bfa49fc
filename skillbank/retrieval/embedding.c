#include "skillbank/retrieval/embedding.h"

#include <math.h>

enum { LANES = 8 }; /* independent sums, which the compiler keeps in vector registers */

char *retrieval_key(const char *task, const char *observation) {
    return observation ? text_format("%s" OBSERVATION_MARK "%s", task, observation)
                       : alloc_string(task);
}

static double dot(const float *a, const float *b, size_t width) {
    double sums[LANES] = {0}, sum = 0.0;
    size_t i = 0;
    for (; i + LANES <= width; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++) sums[lane] += (double)a[i + lane] * b[i + lane];
    for (; i < width; i++) sum += (double)a[i] * b[i];
    for (size_t lane = 0; lane < LANES; lane++) sum += sums[lane];
    return sum;
}

void key_set_vector(RetrievalKey *key, const float *vector, size_t width) {
    key->vector = memcpy(NEW_ARRAY(float, width), vector, width * sizeof *vector);
    key->square = dot(vector, vector, width);
}

double key_cosine(const RetrievalKey *a, const RetrievalKey *b, size_t width) {
    return fmax(dot(a->vector, b->vector, width) / sqrt(a->square * b->square), -1.0);
}

void key_free(RetrievalKey *key) {
    free(key->text);
    free(key->vector);
}

void embedding_cache_clear(EmbeddingCache *cache) {
    string_map_free(&cache->row_by_text);
    VEC_FREE(&cache->vectors);
}

static int64_t find_row(const EmbeddingCache *cache, const char *text) {
    return string_map_get(&cache->row_by_text, text, strlen(text));
}

static bool embed_missing(EmbeddingCache *cache, RetrievalKey *const *keys, size_t n_keys,
                          Error *err) {
    AUTO_FREE VEC(const char *) missing = {0};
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
    return missing.n == 0 ||
           client->embed(client, cache->vectors.items + n_old, missing.items, missing.n, err);
}

bool embedding_cache_fill(EmbeddingCache *cache, RetrievalKey *const *keys, size_t n_keys,
                          Error *err) {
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
