#include "engine/train/validate.h"

#include <math.h>

#include "engine/base/log.h"
#include "engine/base/rng.h"
#include "engine/train/metrics.h"

static void choose_tasks(Groups *groups, const Agent *agent) {
    const Strings *tasks = &agent->validation_tasks;
    int32_t *order = NEW_ARRAY(int32_t, tasks->n);
    rng_permutation(&(Rng){0}, order, tasks->n);
    uint64_t key = rng_derive_text((uint64_t)agent->settings->seed, "validation");
    for (size_t i = 0; i < MIN(tasks->n, (size_t)agent->settings->eval_tasks); i++) {
        const char *task = tasks->items[order[i]];
        Group *group = groups_add(groups, task, rng_derive_text(key, task), agent->memory ? 2 : 1);
        if (agent->memory) group->episodes[1].arm = ARM_SKILL;
    }
    free(order);
}

/* With Wilson's 95% interval. */
static void add_success(cJSON *metrics, const char *key, const Tally *tally) {
    if (tally->n_episodes == 0) return;
    const double z = 1.959964;
    double n = (double)tally->n_episodes, p = (double)tally->n_successes / n;
    double centre = p + z * z / (2 * n), radius = z * sqrt(p * (1 - p) / n + z * z / (4 * n * n));
    char *low = text_format("%s_low", key), *high = text_format("%s_high", key);
    metrics_add(metrics, key, p);
    metrics_add(metrics, low, fmax(0, fmin(p, (centre - radius) / (1 + z * z / n))));
    metrics_add(metrics, high, fmin(1, fmax(p, (centre + radius) / (1 + z * z / n))));
    free(low);
    free(high);
}

bool validate(const Agent *agent, cJSON *metrics, Error *err) {
    double start = clock_seconds();
    Groups groups = {0};
    choose_tasks(&groups, agent);
    bool ok = agent_play(agent, &groups, SPLIT_VALIDATION, err) || error_wrap(err, "in validation");
    if (ok) {
        Tally with = tally_groups(&groups, agent->memory ? ARM_SKILL : ARM_BASELINE);
        Tally without = tally_groups(&groups, ARM_BASELINE);
        add_success(metrics, "val/success", &with);
        add_success(metrics, "val/success_no_memory", &without);
        metrics_add_mean(metrics, "val/reward", with.reward, with.n_episodes);
        if (agent->memory)
            metrics_add_mean(metrics, "val/retrieved", (double)with.n_with_memory, with.n_turns);
        metrics_add(metrics, "val/tasks", (double)with.n_episodes);
        metrics_add(metrics, "val/tasks_no_memory", (double)without.n_episodes);
        metrics_add(metrics, "val/errors", (double)tally_groups(&groups, BOTH_ARMS).n_errors);
        metrics_add(metrics, "time/validation", clock_seconds() - start);
    }
    groups_free(&groups);
    return ok;
}

bool validate_check_scored(const cJSON *metrics, Error *err) {
    if (json_get(metrics, "val/success") && json_get(metrics, "val/success_no_memory")) return true;
    return error_set(err, "validation scored no episode%s: all ended in errors",
                     json_get(metrics, "val/success")             ? " without the memory"
                     : json_get(metrics, "val/success_no_memory") ? " with the memory"
                                                                  : "");
}
