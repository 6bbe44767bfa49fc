#include "skillbank/retrieval.h"

#include <math.h>

typedef struct {
    size_t index; /* in the pool */
    double cosine, worth, score;
} Match;

char *retrieval_key(const char *task, const char *observation) {
    return observation ? text_format("%s\n\nCurrent observation: %s", task, observation)
                       : alloc_string(task);
}

void queries_add(Queries *queries, PoolKind pool, const char *task, const char *observation) {
    char *text = retrieval_key(task, pool == POOL_STEP ? observation : NULL);
    VEC_PUSH(queries, (Query){.pool = pool, .text = text, .best_cosine = -1.0});
}

void queries_free(Queries *queries) {
    for (size_t i = 0; i < queries->n; i++) {
        free(queries->items[i].text);
        strings_free(&queries->items[i].ids);
    }
    VEC_FREE(queries);
}

/* Unit vectors are so only up to rounding. Dividing by their lengths gives equal texts a cosine of
 * exactly 1, which passes any threshold. */
static double cosine(const float *a, const float *b, size_t width) {
    double ab = 0.0, aa = 0.0, bb = 0.0;
    for (size_t i = 0; i < width; i++) {
        ab += (double)a[i] * b[i];
        aa += (double)a[i] * a[i];
        bb += (double)b[i] * b[i];
    }
    return fmax(ab / sqrt(aa * bb), -1.0);
}

static int compare_age(const Match *a, const Match *b) {
    return (a->index > b->index) - (a->index < b->index);
}

static int compare_nearness(const void *left, const void *right) {
    const Match *a = left, *b = right;
    if (a->cosine != b->cosine) return a->cosine > b->cosine ? -1 : 1;
    if (a->worth != b->worth) return a->worth > b->worth ? -1 : 1;
    return compare_age(a, b);
}

static int compare_score(const void *left, const void *right) {
    const Match *a = left, *b = right;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    return a->cosine == b->cosine ? compare_nearness(a, b) : compare_age(a, b);
}

/* Leaves the nearest skills that pass the threshold in `matches` [2 candidates], and returns how
 * many. Whenever the buffer fills, its farther half goes and the bar for entering it rises. */
static size_t find_candidates(Match *matches, const Pool *pool, const double *key_cosines,
                              const Settings *settings) {
    size_t n_candidates = (size_t)settings->skills_candidates, n_matches = 0;
    double least_cosine = settings->skills_min_similarity;
    for (size_t i = 0; i < pool->skills.n; i++) {
        const Skill *skill = &pool->skills.items[i];
        if (key_cosines[skill->key] < least_cosine) continue;
        matches[n_matches++] = (Match){.index = i,
                                       .cosine = key_cosines[skill->key],
                                       .worth = pool_worth(pool, skill, settings->skills_ucb)};
        if (n_matches == 2 * n_candidates) {
            qsort(matches, n_matches, sizeof *matches, compare_nearness);
            n_matches = n_candidates;
            least_cosine = matches[n_matches - 1].cosine;
        }
    }
    qsort(matches, n_matches, sizeof *matches, compare_nearness);
    return MIN(n_matches, n_candidates);
}

static void search_pool(Query *query, const float *vector, size_t width, const Pool *pool,
                        const Settings *settings) {
    double *key_cosines = NEW_ARRAY(double, pool->keys.n);
    for (size_t k = 0; k < pool->keys.n; k++) {
        key_cosines[k] = cosine(vector, pool->keys.items[k].vector, width);
        query->best_cosine = fmax(query->best_cosine, key_cosines[k]);
    }
    Match *matches = NEW_ARRAY(Match, 2 * (size_t)settings->skills_candidates);
    size_t n_matches = find_candidates(matches, pool, key_cosines, settings);

    double alpha = settings->skills_similarity_weight;
    for (Match *match = matches; match < matches + n_matches; match++)
        match->score = alpha * (match->cosine + 1.0) / 2.0 + (1.0 - alpha) * match->worth;
    qsort(matches, n_matches, sizeof *matches, compare_score);
    for (size_t i = 0; i < MIN(n_matches, (size_t)settings->skills_top_k); i++)
        strings_add(&query->ids, pool->skills.items[matches[i].index].id);
    free(matches);
    free(key_cosines);
}

/* What one call embeds: texts[i] is that of keys[i], and the queries' texts follow. */
typedef struct {
    VEC(SkillKey *) keys;
    VEC(Query *) queries;
    VEC(const char *) texts;
} Batch;

static Batch plan_batch(Queries *queries, Bank *bank) {
    Batch batch = {0};
    for (Pool *pool = bank->pools; pool < bank->pools + N_POOLS; pool++) {
        for (size_t k = 0; k < pool->keys.n; k++) {
            if (pool->keys.items[k].vector) continue;
            VEC_PUSH(&batch.keys, &pool->keys.items[k]);
            VEC_PUSH(&batch.texts, pool->keys.items[k].text);
        }
    }
    for (size_t q = 0; q < queries->n; q++) {
        if (bank->pools[queries->items[q].pool].skills.n == 0) continue;
        VEC_PUSH(&batch.queries, &queries->items[q]);
        VEC_PUSH(&batch.texts, queries->items[q].text);
    }
    return batch;
}

bool retrieval_answer(Queries *queries, Bank *bank, EmbeddingCache *cache, const Settings *settings,
                      Error *err) {
    Batch batch = plan_batch(queries, bank);
    size_t width = (size_t)cache->services->embedding_width;
    float *vectors = NEW_ARRAY(float, (batch.texts.n * width));
    bool ok = embedding_cache_embed(cache, vectors, batch.texts.items, batch.texts.n, err);

    const float *vector = vectors;
    for (size_t k = 0; ok && k < batch.keys.n; k++, vector += width) {
        batch.keys.items[k]->vector = NEW_ARRAY(float, width);
        memcpy(batch.keys.items[k]->vector, vector, width * sizeof *vector);
    }
    for (size_t q = 0; ok && q < batch.queries.n; q++, vector += width) {
        Query *query = batch.queries.items[q];
        search_pool(query, vector, width, &bank->pools[query->pool], settings);
    }
    free(vectors);
    VEC_FREE(&batch.keys);
    VEC_FREE(&batch.queries);
    VEC_FREE(&batch.texts);
    return ok;
}
