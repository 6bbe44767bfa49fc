#include "skillbank/d2skill/activity.h"

#include <math.h>

#include "engine/base/log.h"

enum { IDLE_STEPS_BEFORE_WARNING = 3 };

static double mean(double sum, size_t n) { return n ? sum / (double)n : 0.0; }

static void add_metric(cJSON *metrics, const char *name, const char *suffix, double value) {
    char *key = text_format("skills/%s%s", name, suffix);
    cJSON_AddNumberToObject(metrics, key, value);
    free(key);
}

void activity_report(cJSON *metrics, const Activity *activity, const Bank *bank) {
    const Usage *usage = &activity->usage;
    for (PoolKind kind = 0; kind < N_POOLS; kind++) {
        const SkillPool *pool = &bank->pools[kind];
        double utility = 0.0;
        for (size_t i = 0; i < pool->skills.n; i++) utility += pool->skills.items[i].utility;
        add_metric(metrics, pool_name(kind), "", (double)pool->skills.n);
        add_metric(metrics, pool_name(kind), "_utility", mean(utility, pool->skills.n));
        add_metric(metrics, pool_name(kind), "_retrieved",
                   mean((double)usage->pools[kind].n_hits, usage->n_turns));
    }
    add_metric(metrics, "retrieved", "", mean((double)usage->n_hits, usage->n_turns));
    add_metric(metrics, "credited", "", (double)activity->n_credited);
    add_metric(metrics, "reflected", "", (double)activity->reflection.n_groups);
    add_metric(metrics, "added", "", (double)activity->reflection.n_added);
    add_metric(metrics, "duplicates", "", (double)activity->reflection.n_duplicates);
    add_metric(metrics, "pruned", "", (double)activity->n_pruned);
    if (activity->reflection.calls_api) spending_to_json(metrics, &activity->reflection.spent);
}

/* Notes a step, and returns whether to warn now: once a spell is long enough, or at the end of a
 * run that was too short for that and idle throughout. */
static bool note_step(IdleSpell *spell, bool had_chance, bool worked, bool is_last_step) {
    if (worked) {
        *spell = (IdleSpell){.ever_worked = true};
        return false;
    }
    if (had_chance && ++spell->n_steps == IDLE_STEPS_BEFORE_WARNING) return true;
    return is_last_step && !spell->ever_worked && spell->n_steps > 0 &&
           spell->n_steps < IDLE_STEPS_BEFORE_WARNING;
}

static void watch_retrieval(IdleWatch *watch, PoolKind kind, const PoolUsage *usage,
                            const SkillOptions *options, bool is_last_step) {
    IdleSpell *spell = &watch->retrieval[kind];
    double *best = &watch->best_cosine[kind];
    if (usage->missed) *best = fmax(spell->n_steps ? *best : -1.0, usage->best_cosine);
    if (note_step(spell, usage->missed, usage->n_hits > 0, is_last_step))
        log_warning("no %s skill was retrieved in %d step(s): the best cosine was %.3f, and "
                    "skills.min_similarity is %g",
                    pool_name(kind), spell->n_steps, *best, options->min_similarity);
}

void activity_watch(IdleWatch *watch, const Activity *activity, const Bank *bank,
                    const Reflector *reflector, const SkillOptions *options, bool is_last_step) {

    for (PoolKind kind = 0; kind < N_POOLS; kind++)
        watch_retrieval(watch, kind, &activity->usage.pools[kind], options, is_last_step);

    const ReflectionCounts *counts = &activity->reflection;
    bool reflected = counts->n_groups > 0, yielded = counts->n_added + counts->n_duplicates > 0;
    if (note_step(&watch->reflector, reflected, yielded, is_last_step))
        log_warning("the %s reflector yielded no skill in %d step(s): it needs %s",
                    REFLECTOR_NAMES[options->reflector.kind], watch->reflector.n_steps,
                    reflector->needs);

    bool is_empty = bank_count_skills(bank) == 0;
    if (note_step(&watch->selection, is_empty, reflected, is_last_step))
        log_warning("the skill bank is empty, and no group was reflected on in %d step(s): that "
                    "takes a skill arm whose success is below skills.reflect_below (%g), and "
                    "skills.reflect_groups (%d) above 0",
                    watch->selection.n_steps, options->reflect_below, options->reflect_groups);
}
