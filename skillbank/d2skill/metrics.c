#include "skillbank/d2skill/metrics.h"

#include <math.h>

#include "engine/base/log.h"
#include "skillbank/d2skill/credit.h"

static RetrievalCounts count_hits(const Group *group) {
    RetrievalCounts usage = {0};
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
    AUTO(queries_free) SkillQueries queries = {0};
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
    return ok;
}

bool metrics_review_group(cJSON *json, const Group *group, Bank *bank, EmbeddingCache *cache,
                          const SkillOptions *options, Error *err) {
    RetrievalCounts usage = count_hits(group);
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

void metrics_add_group(RetrievalCounts *total, const cJSON *json) {
    total->n_turns += (size_t)json_number(json, "turns", 0);
    total->n_hits += (size_t)json_number(json, "hits", 0);
    for (PoolKind kind = 0; kind < N_POOLS; kind++) {
        const cJSON *pool = json_get(json, pool_name(kind));
        PoolCounts *usage = &total->pools[kind];
        usage->n_hits += (size_t)json_number(pool, "hits", 0);
        if (!json_get(pool, "best_cosine")) continue;
        double cosine = json_number(pool, "best_cosine", -1.0);
        usage->best_cosine = usage->missed ? fmax(usage->best_cosine, cosine) : cosine;
        usage->missed = true;
    }
}

enum { IDLE_STEPS_BEFORE_WARNING = 3 };

static double mean(double sum, size_t n) { return n ? sum / (double)n : 0.0; }

static void add_metric(cJSON *metrics, const char *name, const char *suffix, double value) {
    AUTO_FREE char *key = text_format("skills/%s%s", name, suffix);
    cJSON_AddNumberToObject(metrics, key, value);
}

void metrics_report_learning(cJSON *metrics, const BankMetrics *totals, const Bank *bank) {
    for (PoolKind kind = 0; kind < N_POOLS; kind++) {
        const SkillPool *pool = &bank->pools[kind];
        double utility = 0.0;
        for (size_t i = 0; i < pool->skills.n; i++) utility += pool->skills.items[i].utility;
        add_metric(metrics, pool_name(kind), "", (double)pool->skills.n);
        add_metric(metrics, pool_name(kind), "_utility", mean(utility, pool->skills.n));
    }
    add_metric(metrics, "credited", "", (double)totals->n_credited);
    add_metric(metrics, "reflected", "", (double)totals->reflection.n_groups);
    add_metric(metrics, "added", "", (double)totals->reflection.n_added);
    add_metric(metrics, "duplicates", "", (double)totals->reflection.n_duplicates);
    add_metric(metrics, "pruned", "", (double)totals->n_pruned);
    if (totals->reflection.calls_api) api_usage_to_json(metrics, &totals->reflection.usage);
}

void metrics_report_bank(cJSON *metrics, const BankMetrics *totals, const Bank *bank) {
    const RetrievalCounts *usage = &totals->usage;
    metrics_report_learning(metrics, totals, bank);
    for (PoolKind kind = 0; kind < N_POOLS; kind++)
        add_metric(metrics, pool_name(kind), "_retrieved",
                   mean((double)usage->pools[kind].n_hits, usage->n_turns));
    add_metric(metrics, "retrieved", "", mean((double)usage->n_hits, usage->n_turns));
}

/* Notes a step, and returns whether to warn now: once a streak is long enough, or at the end of a
 * run that was too short for that and idle throughout. */
static bool note_step(IdleStreak *streak, bool had_chance, bool worked, bool is_last_step) {
    if (worked) {
        *streak = (IdleStreak){.ever_worked = true};
        return false;
    }
    if (had_chance && ++streak->n_steps == IDLE_STEPS_BEFORE_WARNING) return true;
    return is_last_step && !streak->ever_worked && streak->n_steps > 0 &&
           streak->n_steps < IDLE_STEPS_BEFORE_WARNING;
}

static void warn_of_retrieval(IdleWarnings *idle, PoolKind kind, const PoolCounts *usage,
                              const SkillOptions *options, bool is_last_step) {
    IdleStreak *streak = &idle->retrieval[kind];
    double *best = &idle->best_cosine[kind];
    if (usage->missed) *best = fmax(streak->n_steps ? *best : -1.0, usage->best_cosine);
    if (note_step(streak, usage->missed, usage->n_hits > 0, is_last_step))
        log_warning("no %s skill was retrieved in %d step(s): the best cosine was %.3f, and "
                    "skills.min_similarity is %g",
                    pool_name(kind), streak->n_steps, *best, options->min_similarity);
}

void metrics_warn_if_idle(IdleWarnings *idle, const BankMetrics *totals, const Bank *bank,
                          const Reflector *reflector, const SkillOptions *options,
                          bool is_last_step) {

    for (PoolKind kind = 0; kind < N_POOLS; kind++)
        warn_of_retrieval(idle, kind, &totals->usage.pools[kind], options, is_last_step);

    const ReflectionCounts *counts = &totals->reflection;
    bool reflected = counts->n_groups > 0, yielded = counts->n_added + counts->n_duplicates > 0;
    if (note_step(&idle->reflector, reflected, yielded, is_last_step))
        log_warning("the %s reflector yielded no skill in %d step(s): it needs %s",
                    REFLECTOR_NAMES[options->reflector.kind], idle->reflector.n_steps,
                    reflector->needs);

    bool is_empty = bank_count_skills(bank) == 0;
    if (note_step(&idle->selection, is_empty, reflected, is_last_step))
        log_warning("the skill bank is empty, and no group was reflected on in %d step(s): that "
                    "takes a skill arm whose success is below skills.reflect_below (%g), and "
                    "skills.reflect_groups (%d) above 0",
                    idle->selection.n_steps, options->reflect_below, options->reflect_groups);
}
