#include "engine/run/progress.h"

#include <math.h>

#include "engine/base/log.h"
#include "engine/run/run_folder.h"

/* Health checks */

static const double ENTROPY_COLLAPSE = 0.1; /* of the peak */
/* The gap is 0 on the CPU, and rounding on CUDA. These are guesses at what rounding cannot explain,
 * as no GPU's gap has been measured. */
static const double GAP_GROWTH = 3, GAP_HARMLESS = 0.02, GAP_HARMFUL = 0.1;

/* Each returns a new warning if `value` fails the check, and otherwise NULL. */
typedef char *Check(Health *health, double value, const cJSON *metrics);

/* Fresh groups and winning twins make up for what the first rollouts lack. */
static char *check_variance(Health *health, double share, const cJSON *metrics) {
    (void)health;
    if (share > 0 || json_number(metrics, "filter/flat", 1) < 1 ||
        json_number(metrics, "fork/wins", 0) > 0)
        return NULL;
    double success = json_number(metrics, "train/success", NAN);
    return text_format("no reward variance: all rollouts of each group earn the same, so rewards "
                       "teach nothing. %s",
                       success == 1 ? "All are won: stop here, or take harder tasks"
                       : success == 0
                           ? "None is won: try rollout.constrain, a warm start by sft, or more "
                             "env.max_turns"
                           : "Raise rollout.temperature or rollout.group");
}

static char *check_invalid(Health *health, double share, const cJSON *metrics) {
    (void)health, (void)metrics;
    if (share <= 0.5) return NULL;
    return text_format("%.0f%% of responses are invalid. Read some in episodes/, and try "
                       "rollout.response=action, rollout.constrain or a warm start by sft",
                       100 * share);
}

static char *check_inadmissible(Health *health, double share, const cJSON *metrics) {
    (void)health;
    if (share <= 0.5 || json_number(metrics, "train/invalid", 0) > 0.5) return NULL;
    return text_format("%.0f%% of actions are not admissible. Read some in episodes/, and try "
                       "rollout.constrain, rollout.fold_actions or a warm start by sft",
                       100 * share);
}

static char *check_starts(Health *health, double share, const cJSON *metrics) {
    (void)health, (void)metrics;
    if (share == 0) return NULL;
    return text_format(
        "in %.0f%% of groups the rollouts start from different states, so their "
        "advantages compare luck. Have the environment's reset draw on its seed alone",
        100 * share);
}

static char *check_cut_off(Health *health, double share, const cJSON *metrics) {
    (void)health, (void)metrics;
    if (share <= 0.5) return NULL;
    return text_format("%.0f%% of responses are cut off. Raise rollout.max_response_tokens",
                       100 * share);
}

/* Low entropy is fine in a policy that wins. */
static char *check_entropy(Health *health, double entropy, const cJSON *metrics) {
    health->peak_entropy = fmax(health->peak_entropy, entropy);
    double success = json_number(metrics, "train/success", 1);
    if (entropy >= ENTROPY_COLLAPSE * health->peak_entropy || success >= 0.9) return NULL;
    return text_format(
        "entropy has collapsed from %.3g to %.3g at a success of %.0f%%, so the policy "
        "hardly explores. Raise train.entropy or train.kl, or lower train.lr",
        health->peak_entropy, entropy, 100 * success);
}

static char *check_gap(Health *health, double gap, const cJSON *metrics) {
    (void)metrics;
    health->least_gap = health->has_gap ? fmin(health->least_gap, gap) : gap;
    health->has_gap = true;
    if (gap <= fmin(fmax(GAP_GROWTH * health->least_gap, GAP_HARMLESS), GAP_HARMFUL)) return NULL;
    return text_format("the log-probability gap is %.3g, from %.3g at its least: sampling and "
                       "training disagree. Lower train.lr, and on a GPU run gpu-check",
                       gap, health->least_gap);
}

static const struct {
    const char *metric;
    Check *check;
} CHECKS[HEALTH_N_CHECKS] = {
    {"train/varied_groups", check_variance},    {"train/invalid", check_invalid},
    {"train/inadmissible", check_inadmissible}, {"train/mixed_starts", check_starts},
    {"train/cut_off", check_cut_off},           {"policy/entropy", check_entropy},
    {"policy/logprob_gap", check_gap}};

/* A step without the metric, as an off-policy one has no gap, neither extends nor ends a streak. */
void health_check(Health *health, const cJSON *metrics, Strings *warnings) {
    for (size_t i = 0; i < HEALTH_N_CHECKS; i++) {
        double value = json_number(metrics, CHECKS[i].metric, NAN);
        if (isnan(value)) continue;
        AUTO_FREE char *warning = CHECKS[i].check(health, value, metrics);
        int n_steps = health->streaks[i].n_steps = warning ? health->streaks[i].n_steps + 1 : 0;
        if (!warning) health->streaks[i].is_reported = false;
        if (warnings && n_steps >= HEALTH_PATIENCE_STEPS && !health->streaks[i].is_reported) {
            VEC_PUSH(warnings, text_format("%d steps in a row: %s", n_steps, warning));
            health->streaks[i].is_reported = true;
        }
    }
}

/* A step's line */

/* Steps change in cost as episodes and the memory do, so recent ones count most. */
static void update_mean(double *mean, const cJSON *metrics, const char *key) {
    double seconds = json_number(metrics, key, *mean);
    *mean = *mean > 0 ? 0.75 * *mean + 0.25 * seconds : seconds;
}

static void add_figure(Text *line, const cJSON *metrics, const char *key, const char *before,
                       double scale, const char *after) {
    if (json_get(metrics, key))
        text_addf(line, "%s%.0f%s", before, scale * json_number(metrics, key, 0), after);
}

static double seconds_after(const Progress *progress, int step) {
    int n_steps = progress->options->steps, every = progress->validate_every;
    int n_validations = every ? (n_steps - 1) / every - step / every + 1 : 0;
    return (n_steps - step) * progress->step_s + n_validations * progress->validation_s;
}

/* Times are left out, as the run may have moved to another machine. */
static void recall_step(void *health, const cJSON *metrics, const char *line, size_t n_bytes) {
    (void)line, (void)n_bytes;
    health_check(health, metrics, NULL);
}

bool progress_resume(Progress *progress, Error *err) {
    return run_folder_read_metrics(progress->options->dir, recall_step, &progress->health, err);
}

void progress_begin_step(const Progress *progress, int step) {
    status_begin_step(step, progress->options->steps,
                      progress->step_s > 0 ? seconds_after(progress, step - 1) : 0);
}

static void warn(Health *health, const cJSON *metrics) {
    AUTO(strings_free) Strings warnings = {0};
    health_check(health, metrics, &warnings);
    for (size_t i = 0; i < warnings.n; i++) log_warning("%s", warnings.items[i]);
}

/* Success, or the reward where that is unknown. */
static void add_result(Text *line, const cJSON *metrics, const char *success, const char *reward) {
    if (json_get(metrics, success))
        text_addf(line, "%.1f%%", 100 * json_number(metrics, success, 0));
    else if (json_get(metrics, reward))
        text_addf(line, "%.4g", json_number(metrics, reward, 0));
    else
        text_add(line, "unknown");
}

static void show_validation(const Progress *progress, const cJSON *metrics, int step) {
    AUTO_FREE Text line = {0};
    text_addf(&line, "validation at step %d: %s ", step,
              json_get(metrics, "val/success") ? "success" : "reward");
    add_result(&line, metrics, "val/success", "val/reward");
    text_addf(&line, " on %.0f tasks", json_number(metrics, "val/tasks", 0));
    if (progress->has_memory) {
        text_add(&line, ", ");
        add_result(&line, metrics, "val/success_no_memory", "val/reward_no_memory");
        text_add(&line, " without memory");
    }
    log_info("%s", line.items);
}

void progress_show(Progress *progress, const cJSON *metrics) {
    int step = (int)json_number(metrics, "step", 0), n_steps = progress->options->steps;
    update_mean(&progress->step_s, metrics, "time/step");
    update_mean(&progress->validation_s, metrics, "time/validation");
    if (step > 0) {
        AUTO_FREE Text line = {0};
        text_addf(&line, "step %d/%d", step, n_steps);
        add_figure(&line, metrics, "train/success", "  success ", 100, "%");
        if (!json_get(metrics, "train/success") && json_get(metrics, "train/reward"))
            text_addf(&line, "  reward %.4g", json_number(metrics, "train/reward", 0));
        if (!json_get(metrics, "train/success_baseline")) {
            if (json_get(metrics, "train/success_skill")) text_add(&line, " (with memory)");
        } else if (json_get(metrics, "train/success_skill")) {
            add_figure(&line, metrics, "train/success_skill", " (with skills ", 100, "%");
            add_figure(&line, metrics, "train/success_baseline", ", without ", 100, "%");
            text_add(&line, ")");
        }
        if (json_get(metrics, "sft/loss"))
            text_addf(&line, "  loss %.4f", json_number(metrics, "sft/loss", 0));
        add_figure(&line, metrics, "filter/discarded", "  discarded ", 1, "");
        add_figure(&line, metrics, "skills/task", "  skills ", 1, "");
        add_figure(&line, metrics, "skills/step", "+", 1, "");
        add_figure(&line, metrics, "tips/stored", "  tips ", 1, "");
        double step_s = json_number(metrics, "time/step", 0);
        text_addf(&line, "  %.1f s", step_s);
        add_figure(&line, metrics, "time/idle", " (", 100 / step_s, "% idle)");
        if (step < n_steps)
            text_addf(&line, "  %s left", clock_format(seconds_after(progress, step)).text);
        log_info("%s", line.items);
    }
    if (json_get(metrics, "val/tasks")) show_validation(progress, metrics, step);
    warn(&progress->health, metrics);
}
