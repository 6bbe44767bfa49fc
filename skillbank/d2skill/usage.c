#include "skillbank/d2skill/usage.h"

#include <math.h>

#include "skillbank/d2skill/arms.h"

static Usage count_hits(const Group *group) {
    Usage usage = {0};
    for (int e = 0; e < group->n_episodes; e++) {
        const Episode *episode = &group->episodes[e];
        if (!counts_in_skill_arm(episode)) continue;
        for (size_t t = 0; t < episode->turns.n; t++) {
            bool task_hit = episode->task_skills.n > 0;
            bool step_hit = episode->turns.items[t].step_skills.n > 0;
            usage.n_turns++;
            usage.n_hits += task_hit || step_hit;
            usage.pools[POOL_TASK].n_hits += task_hit;
            usage.pools[POOL_STEP].n_hits += step_hit;
        }
    }
    return usage;
}

/* Repeats the group's searches of one pool, whose embeddings are normally still cached. */
static bool add_best_cosine(cJSON *json, PoolKind kind, const Group *group, Bank *bank,
                            EmbeddingCache *cache, const SkillOptions *options, Error *err) {
    Queries queries = {0};
    for (int e = 0; e < group->n_episodes; e++) {
        const Episode *episode = &group->episodes[e];
        if (!counts_in_skill_arm(episode)) continue;
        size_t n_searches = kind == POOL_TASK ? MIN(episode->turns.n, 1) : episode->turns.n;
        for (size_t t = 0; t < n_searches; t++) queries_add(&queries, kind, episode, t);
    }
    bool ok = retrieval_answer(&queries, bank, cache, options, err);
    double best = -1.0;
    for (size_t q = 0; q < queries.n; q++) best = fmax(best, queries.items[q].best_cosine);
    cJSON_AddNumberToObject(json, "best_cosine", best);
    queries_free(&queries);
    return ok;
}

bool usage_review(cJSON *json, const Group *group, Bank *bank, EmbeddingCache *cache,
                  const SkillOptions *options, Error *err) {
    Usage usage = count_hits(group);
    cJSON_AddNumberToObject(json, "turns", (double)usage.n_turns);
    cJSON_AddNumberToObject(json, "hits", (double)usage.n_hits);
    for (PoolKind kind = 0; kind < N_POOLS; kind++) {
        cJSON *pool = cJSON_AddObjectToObject(json, pool_name(kind));
        cJSON_AddNumberToObject(pool, "hits", (double)usage.pools[kind].n_hits);
        bool searched = usage.n_turns > 0 && bank->pools[kind].skills.n > 0;
        if (searched && usage.pools[kind].n_hits == 0 &&
            !add_best_cosine(pool, kind, group, bank, cache, options, err))
            return false;
    }
    return true;
}

void usage_add(Usage *total, const cJSON *json) {
    total->n_turns += (size_t)json_number(json, "turns", 0);
    total->n_hits += (size_t)json_number(json, "hits", 0);
    for (PoolKind kind = 0; kind < N_POOLS; kind++) {
        const cJSON *pool = json_get(json, pool_name(kind));
        PoolUsage *usage = &total->pools[kind];
        usage->n_hits += (size_t)json_number(pool, "hits", 0);
        if (!json_get(pool, "best_cosine")) continue;
        double cosine = json_number(pool, "best_cosine", -1.0);
        usage->best_cosine = usage->missed ? fmax(usage->best_cosine, cosine) : cosine;
        usage->missed = true;
    }
}
