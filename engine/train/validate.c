#include "engine/train/validate.h"

#include <math.h>

#include "engine/base/log.h"
#include "engine/base/rng.h"
#include "engine/base/string_map.h"
#include "engine/rollout/gather.h"
#include "engine/run/episode_log.h"
#include "engine/train/metrics.h"

enum { MAX_KINDS = 64, MAX_NAMED_TASKS = 10 };
static const double Z_95 = 1.959964;

static int count_arms(const RolloutContext *context) {
    return memory_is_recalled(context->memory) ? 2 : 1;
}

static void choose_tasks(Groups *groups, const RolloutContext *context, int n_samples) {
    const Strings *tasks = &context->validation_tasks;
    AUTO_FREE int32_t *order = NEW_ARRAY(int32_t, tasks->n);
    rng_permutation(&(Rng){0}, order, tasks->n);
    uint64_t key = rng_derive_text((uint64_t)context->options->seed, "validation");
    for (size_t i = 0; i < MIN(tasks->n, (size_t)context->options->eval.tasks); i++) {
        if (!cluster_owns(context->cluster, i)) continue;
        const char *task = tasks->items[order[i]];
        Group *group =
            groups_add(groups, task, rng_derive_text(key, task), count_arms(context) * n_samples);
        group->index = i;
        for (int e = n_samples; e < group->n_episodes; e++) group->episodes[e].arm = ARM_SKILL;
    }
}

/* As in val/success_low, or val/success_low/KIND. */
static void add_figure(cJSON *metrics, const char *name, const char *ending, const char *kind,
                       double value) {
    AUTO_FREE char *key =
        text_format("val/%s%s%s%s", name, ending, kind ? "/" : "", kind ? kind : "");
    metrics_add(metrics, key, value);
}

/* Of values from 0 to 1, with Wilson's 95% interval. That is too wide rather than too narrow if
 * some lie between. */
static void add_share(cJSON *metrics, const char *name, const char *kind, double sum,
                      size_t count) {
    if (count == 0) return;
    const double z = Z_95;
    double n = (double)count, p = sum / n;
    double centre = p + z * z / (2 * n), radius = z * sqrt(p * (1 - p) / n + z * z / (4 * n * n));
    add_figure(metrics, name, "", kind, p);
    add_figure(metrics, name, "_low", kind, fmax(0, fmin(p, (centre - radius) / (1 + z * z / n))));
    add_figure(metrics, name, "_high", kind, fmin(1, fmax(p, (centre + radius) / (1 + z * z / n))));
}

/* With 1.96 standard errors on each side. */
static void add_mean(cJSON *metrics, const char *name, const char *kind, Sums sums, size_t count) {
    if (count == 0) return;
    double n = (double)count, mean = sums.sum / n;
    add_figure(metrics, name, "", kind, mean);
    if (count < 2) return;
    double radius = Z_95 * sqrt(fmax(0, sums.squares / n - mean * mean) / (n - 1));
    add_figure(metrics, name, "_low", kind, mean - radius);
    add_figure(metrics, name, "_high", kind, mean + radius);
}

int validate_next_k(int k, int n_samples) {
    return n_samples == 1 || k == n_samples ? 0 : MIN(MAX(2 * k, 1), n_samples);
}

/* The figures of one arm, whose names have this `ending`. A NULL `kind` is all tasks. */
static void add_arm(cJSON *metrics, const RolloutStats *stats, Arm arm, const char *ending,
                    const char *kind, int n_samples) {
    const OutcomeSummary *outcomes = &stats->outcomes;
    TaskStats tasks = rollout_stats_by_task(stats, arm, kind, 1);
    AUTO_FREE char *success = text_format("success%s", ending),
                   *score = text_format("score%s", ending),
                   *reward = text_format("reward%s", ending);
    if (outcomes->knows_success) add_share(metrics, success, kind, tasks.passes, tasks.n_tasks);
    for (int k = 0; outcomes->knows_success && (k = validate_next_k(k, n_samples));) {
        AUTO_FREE char *name = text_format("pass@%d%s", k, ending);
        add_share(metrics, name, kind, rollout_stats_by_task(stats, arm, kind, (size_t)k).passes,
                  tasks.n_tasks);
    }
    if (outcomes->has_score) add_mean(metrics, score, kind, tasks.score, tasks.n_tasks);
    /* By kind, the reward is there to stand in for success. */
    EpisodeStats episodes = rollout_stats_sum(stats, (int)arm, kind);
    if (kind ? !outcomes->knows_success : count_finished(&episodes) > 0)
        add_mean(metrics, reward, kind, tasks.reward, tasks.n_tasks);
    add_figure(metrics, "tasks", ending, kind, (double)tasks.n_tasks);
}

static void add_results(cJSON *metrics, const RolloutStats *stats, Arm main_arm, const char *kind,
                        int n_samples) {
    add_arm(metrics, stats, main_arm, "", kind, n_samples);
    add_arm(metrics, stats, ARM_BASELINE, "_no_memory", kind, n_samples);
}

/* In byte order. An environment with more kinds than a table could show gets none. */
static Strings list_kinds(const RolloutStats *stats) {
    Strings kinds = {0};
    for (size_t g = 0; g < stats->n_groups && kinds.n <= MAX_KINDS; g++)
        if (*stats->groups[g].kind) strings_intern(&kinds, stats->groups[g].kind);
    if (kinds.n > MAX_KINDS) {
        log_warning("results are not broken down, as there are over %d kinds of task", MAX_KINDS);
        strings_free(&kinds);
    }
    VEC_SORT(&kinds, compare_strings);
    return kinds;
}

static void add_figures(cJSON *metrics, const RolloutStats *stats, bool has_memory, int n_samples) {
    Arm main_arm = has_memory ? ARM_SKILL : ARM_BASELINE;
    add_results(metrics, stats, main_arm, NULL, n_samples);
    EpisodeStats with = rollout_stats_sum(stats, (int)main_arm, NULL);
    if (has_memory)
        metrics_add_mean(metrics, "val/retrieved", (double)with.n_with_memory, with.n_turns);
    EpisodeStats all = rollout_stats_sum(stats, BOTH_ARMS, NULL);
    metrics_add(metrics, "val/episodes", (double)count_finished(&all));
    metrics_add_failures(metrics, "val", stats);
    AUTO(strings_free) Strings kinds = list_kinds(stats);
    for (size_t k = 0; k < kinds.n; k++)
        add_results(metrics, stats, main_arm, kinds.items[k], n_samples);
}

/* The memory reads the tries that saw it. Those that did not are the control, and stay apart. */
static bool adapt(const RolloutContext *context, cJSON *metrics, const Groups *groups, int trial,
                  Error *err) {
    AUTO_FREE Groups tries = {0}; /* borrows */
    int n_samples = context->options->eval.samples;
    for (const Group *group = groups->items; group < groups->items + groups->n; group++)
        VEC_PUSH(&tries, (Group){.index = group->index,
                                 .key = group->key,
                                 .episodes = group->episodes + n_samples,
                                 .n_episodes = n_samples});
    AUTO_JSON cJSON *review = NULL;
    bool ok = context->memory->review(context->memory, &review, &tries, trial, err) &&
              rollout_context_remember(context, &tries, &review, trial, err);
    if (ok && cluster_rank(context->cluster) == 0)
        context->memory->report(context->memory, metrics, trial);
    return ok;
}

static bool run_trial(const RolloutContext *context, Text *episodes, cJSON *metrics, int trial,
                      int n_trials, int n_samples, Error *err) {
    double start = clock_seconds();
    AUTO(groups_free) Groups groups = {0};
    RolloutStats stats = {0};
    choose_tasks(&groups, context, n_samples);
    bool ok =
        rollout_context_run(context, &groups, NULL, &stats, SPLIT_VALIDATION, trial - 1, 0, err) ||
        error_wrap(err, "in validation");
    if (ok) {
        add_figures(metrics, &stats, memory_is_recalled(context->memory), n_samples);
        metrics_add(metrics, "time/validation", clock_seconds() - start);
        episode_log_add(episodes, &groups, context->engine->policy.vocabulary.tokenizer);
        groups_gather_lines(context->cluster, &groups, episodes);
    }
    ok = ok && (trial == n_trials || adapt(context, metrics, &groups, trial, err));
    rollout_stats_free(&stats);
    return ok;
}

bool validate(const RolloutContext *context, Text *episodes, cJSON *metrics, Error *err) {
    return run_trial(context, episodes, metrics, 1, 1, 1, err);
}

bool validate_trial(const RolloutContext *context, Text *episodes, cJSON *metrics, int trial,
                    Error *err) {
    const EvalOptions *options = &context->options->eval;
    return run_trial(context, episodes, metrics, trial, options->trials, options->samples, err);
}

static const char *identify(Env *env, const char *task_id) {
    const char *content = env->task_content ? env->task_content(env, task_id) : NULL;
    return content ? content : task_id;
}

void validate_warn_of_overlap(const RolloutContext *context) {
    const Strings *training = &context->train_tasks, *validation = &context->validation_tasks;
    AUTO(string_map_free) StringMap trained = {0};
    for (size_t i = 0; validation->n && i < training->n; i++) {
        const char *identity = identify(context->env, training->items[i]);
        string_map_put(&trained, identity, strlen(identity), (int64_t)i);
    }
    AUTO_FREE Text names = {0};
    size_t n_shared = 0;
    for (size_t i = 0; training->n && i < validation->n; i++) {
        const char *id = validation->items[i], *identity = identify(context->env, id);
        int64_t twin = string_map_get(&trained, identity, strlen(identity));
        if (twin < 0 || ++n_shared > MAX_NAMED_TASKS) continue;
        text_addf(&names, "%s%s", n_shared > 1 ? ", " : "", id);
        if (!text_equal(id, training->items[twin]))
            text_addf(&names, " (as %s)", training->items[twin]);
    }
    if (n_shared)
        log_warning("%zu of the %zu validation tasks are training tasks too, so validation is not "
                    "held out: %s%s",
                    n_shared, validation->n, names.items,
                    n_shared > MAX_NAMED_TASKS ? ", ..." : "");
}

bool validate_check_scored(const cJSON *metrics, Error *err) {
    bool with = json_get(metrics, "val/reward"),
         without = json_get(metrics, "val/reward_no_memory");
    if (!with || !without)
        return error_set(err, "validation scored no episode%s: all ended in errors",
                         with      ? " without the memory"
                         : without ? " with the memory"
                                   : "");
    return !mostly_failed((size_t)json_number(metrics, "val/episodes", 0),
                          (size_t)json_number(metrics, "val/errors", 0),
                          (size_t)json_number(metrics, "val/forfeits", 0)) ||
           error_set(err,
                     "most episodes of the validation ended in an error, such as the one above");
}
