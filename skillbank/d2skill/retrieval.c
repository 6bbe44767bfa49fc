#include "skillbank/d2skill/retrieval.h"

#include <math.h>

void queries_add(SkillQueries *queries, PoolKind pool, const Episode *episode, size_t turn) {
    const char *observation = pool == POOL_STEP ? episode->turns.items[turn].observation : NULL;
    SkillQuery query = {.pool = pool, .task_id = episode->task_id, .best_cosine = -1.0};
    query.key.text = retrieval_key(episode->task, observation);
    if (pool == POOL_TASK && episode->kind) query.kind.text = alloc_string(episode->kind);
    VEC_PUSH(queries, query);
}

void queries_free(SkillQueries *queries) {
    for (size_t i = 0; i < queries->n; i++) {
        key_free(&queries->items[i].key);
        key_free(&queries->items[i].kind);
        strings_free(&queries->items[i].ids);
        VEC_FREE(&queries->items[i].explanation);
    }
    VEC_FREE(queries);
}

bool pool_is_on(const SkillOptions *options, PoolKind kind) {
    return options->pools != (kind == POOL_TASK ? POOLS_STEP : POOLS_TASK);
}

void bank_empty_unused_pools(Bank *bank, const SkillOptions *options) {
    for (PoolKind kind = 0; kind < N_POOLS; kind++)
        if (!pool_is_on(options, kind)) pool_free(&bank->pools[kind]);
}

static bool uses_ucb_score(const SkillOptions *options) { return options->utility == UTILITY_ON; }

double retrieval_similarity_weight(const SkillOptions *options) {
    return uses_ucb_score(options) ? options->similarity_weight : 1.0;
}

static int compare_nearness(const void *left, const void *right) {
    const SkillMatch *a = left, *b = right;
    if (a->cosine != b->cosine) return COMPARE(b->cosine, a->cosine);
    if (a->ucb_score != b->ucb_score) return COMPARE(b->ucb_score, a->ucb_score);
    return COMPARE(a->index, b->index);
}

static int compare_score(const void *left, const void *right) {
    const SkillMatch *a = left, *b = right;
    if (a->score != b->score) return COMPARE(b->score, a->score);
    return a->cosine == b->cosine ? compare_nearness(a, b) : COMPARE(a->index, b->index);
}

static int compare_status(const void *left, const void *right) {
    const SkillMatch *a = left, *b = right;
    if (a->status != b->status) return COMPARE(a->status, b->status);
    return compare_nearness(a, b);
}

/* A query's search of its pool. */
typedef struct {
    const SkillQuery *query;
    const SkillPool *pool;
    const SkillOptions *options;
    size_t width;
    float *ceilings; /* [pool->keys.n], on their cosines */
    double *cosines; /* likewise; 0 until one is needed */
    size_t topic;    /* in the task pool, the key of the only topic that may be shown */
    bool uses_ucb_score;
    double alpha;
} PoolSearch;

static double cosine_of(const PoolSearch *search, size_t key) {
    if (search->cosines[key] == 0)
        search->cosines[key] =
            key_cosine(&search->query->key, &search->pool->keys.items[key], search->width);
    return search->cosines[key];
}

static double find_best_cosine(const PoolSearch *search) {
    double best = -1.0;
    for (size_t k = 0; k < search->pool->keys.n; k++)
        if (search->ceilings[k] > best) best = fmax(best, cosine_of(search, k));
    return best;
}

/* The sentence alone names the right one of SkillRL's ALFWorld categories in 62% of tasks with
 * all-MiniLM-L6-v2, and with the kind in all. */
static size_t nearest_topic(const PoolSearch *search) {
    const SkillPool *pool = search->pool;
    const RetrievalKey *kind = &search->query->kind;
    size_t nearest = 0;
    double best = -INFINITY;
    for (const Skill *skill = pool->skills.items; skill < pool->skills.items + pool->skills.n;
         skill++) {
        if (!skill->has_topic) continue;
        double nearness = cosine_of(search, skill->key);
        if (kind->vector)
            nearness += key_cosine(kind, &pool->keys.items[skill->key], search->width);
        if (nearness > best) nearest = skill->key;
        best = fmax(best, nearness);
    }
    return nearest;
}

static bool is_for_task(const SkillQuery *query, const Skill *skill) {
    return !skill->only_for || (query->task_id && text_equal(skill->only_for, query->task_id));
}

/* A topic is worded unlike any query, so the threshold says nothing of it. */
static bool is_eligible(const PoolSearch *search, const Skill *skill) {
    const SkillQuery *query = search->query;
    if (!is_for_task(query, skill)) return false;
    if (skill->has_topic)
        return query->pool == POOL_STEP || query->any_topic || skill->key == search->topic;
    double least = search->options->min_similarity;
    return search->ceilings[skill->key] >= least && cosine_of(search, skill->key) >= least;
}

static SkillMatch match_of(const PoolSearch *search, size_t index) {
    const SkillOptions *options = search->options;
    const Skill *skill = &search->pool->skills.items[index];
    SkillMatch match = {.index = index, .cosine = cosine_of(search, skill->key)};
    if (search->uses_ucb_score) match.ucb_score = pool_ucb_score(search->pool, skill, options->ucb);
    match.score =
        search->alpha * (match.cosine + 1.0) / 2.0 + (1.0 - search->alpha) * match.ucb_score;
    return match;
}

/* Leaves the nearest eligible skills in `matches` [2 candidates], and returns how
 * many. Whenever the buffer fills, its farther half goes and the bar for entering it rises. */
static size_t find_candidates(SkillMatch *matches, const PoolSearch *search) {
    const SkillPool *pool = search->pool;
    size_t n_candidates = (size_t)search->options->candidates, n_matches = 0;
    double least_cosine = -1.0;
    for (size_t i = 0; i < pool->skills.n; i++) {
        const Skill *skill = &pool->skills.items[i];
        if (search->ceilings[skill->key] < least_cosine || !is_eligible(search, skill)) continue;
        if (cosine_of(search, skill->key) < least_cosine) continue;
        matches[n_matches++] = match_of(search, i);
        if (n_matches == 2 * n_candidates) {
            qsort(matches, n_matches, sizeof *matches, compare_nearness);
            n_matches = n_candidates;
            least_cosine = matches[n_matches - 1].cosine;
        }
    }
    qsort(matches, n_matches, sizeof *matches, compare_nearness);
    return MIN(n_matches, n_candidates);
}

static void explain(SkillQuery *query, const PoolSearch *search, const SkillMatch *ranked,
                    size_t n_ranked) {
    const SkillPool *pool = search->pool;
    AUTO_FREE bool *is_ranked = NEW_ARRAY(bool, pool->skills.n);
    for (size_t i = 0; i < n_ranked; i++) {
        SkillMatch match = ranked[i];
        match.status = i < query->ids.n ? MATCH_RETRIEVED : MATCH_TOP_K;
        VEC_PUSH(&query->explanation, match);
        is_ranked[match.index] = true;
    }
    for (size_t i = 0; i < pool->skills.n; i++) {
        if (is_ranked[i]) continue;
        const Skill *skill = &pool->skills.items[i];
        SkillMatch match = match_of(search, i);
        match.status = is_eligible(search, skill)   ? MATCH_CANDIDATES
                       : !is_for_task(query, skill) ? MATCH_ONLY_FOR
                       : skill->has_topic           ? MATCH_TOPIC
                                                    : MATCH_THRESHOLD;
        VEC_PUSH(&query->explanation, match);
    }
    qsort(query->explanation.items + n_ranked, pool->skills.n - n_ranked, sizeof(SkillMatch),
          compare_status);
}

static void search_pool(SkillQuery *query, size_t width, const SkillPool *pool,
                        const SkillOptions *options) {
    PoolSearch search = {.query = query,
                         .pool = pool,
                         .options = options,
                         .width = width,
                         .ceilings = NEW_ARRAY(float, pool->keys.n),
                         .cosines = NEW_ARRAY(double, pool->keys.n),
                         .uses_ucb_score = uses_ucb_score(options),
                         .alpha = retrieval_similarity_weight(options)};
    int8_index_bound(search.ceilings, &pool->int8_index, &query->key, width);
    query->best_cosine = find_best_cosine(&search);
    if (query->pool == POOL_TASK && pool->has_topics) search.topic = nearest_topic(&search);
    AUTO_FREE SkillMatch *matches = NEW_ARRAY(SkillMatch, 2 * (size_t)options->candidates);
    size_t n_matches = find_candidates(matches, &search);
    qsort(matches, n_matches, sizeof *matches, compare_score);
    for (size_t i = 0; i < MIN(n_matches, (size_t)options->top_k); i++)
        strings_add(&query->ids, pool->skills.items[matches[i].index].id);
    if (query->explains) explain(query, &search, matches, n_matches);
    free(search.ceilings);
    free(search.cosines);
}

bool retrieval_answer(SkillQueries *queries, Bank *bank, EmbeddingCache *cache,
                      const SkillOptions *options, Error *err) {
    AUTO_FREE VEC(RetrievalKey *) keys = {0};
    for (SkillPool *pool = bank->pools; pool < bank->pools + N_POOLS; pool++)
        for (size_t k = pool->int8_index.keys.n; k < pool->keys.n; k++)
            if (!pool->keys.items[k].vector) VEC_PUSH(&keys, &pool->keys.items[k]);
    SkillQuery *end = queries->items + queries->n;
    for (SkillQuery *query = queries->items; query < end; query++) {
        const SkillPool *pool = &bank->pools[query->pool];
        if (pool->skills.n) VEC_PUSH(&keys, &query->key);
        if (pool->has_topics && query->kind.text) VEC_PUSH(&keys, &query->kind);
    }
    bool ok = embedding_cache_fill(cache, keys.items, keys.n, err);

    size_t width = (size_t)cache->client->embedding_width;
    for (SkillPool *pool = bank->pools; ok && pool < bank->pools + N_POOLS; pool++)
        for (size_t k = pool->int8_index.keys.n; k < pool->keys.n; k++)
            int8_index_add(&pool->int8_index, &pool->keys.items[k], width);
    for (SkillQuery *query = queries->items; ok && query < end; query++)
        if (query->key.vector) search_pool(query, width, &bank->pools[query->pool], options);
    return ok;
}
