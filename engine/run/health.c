#include "engine/run/health.h"

#include <math.h>

static const double ENTROPY_COLLAPSE = 0.1; /* of the peak */
/* The gap is 0 on the CPU, and rounding on CUDA. These are guesses at what rounding cannot explain,
 * as no GPU's gap has been measured. */
static const double GAP_GROWTH = 3, GAP_HARMLESS = 0.02, GAP_HARMFUL = 0.1;

/* Each returns a new warning if `value` shows its sign, and otherwise NULL. */
typedef char *Check(Health *health, double value, const cJSON *metrics);

static char *check_variance(Health *health, double share, const cJSON *metrics) {
    (void)health;
    if (share > 0) return NULL;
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

/* A policy that wins has a right to be sure. */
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
} SIGNS[HEALTH_N_SIGNS] = {
    {"train/varied_groups", check_variance},    {"train/invalid", check_invalid},
    {"train/inadmissible", check_inadmissible}, {"train/mixed_starts", check_starts},
    {"train/cut_off", check_cut_off},           {"policy/entropy", check_entropy},
    {"policy/logprob_gap", check_gap}};

/* A step without the metric, as an off-policy one has no gap, neither extends nor ends a spell. */
void health_note(Health *health, const cJSON *metrics, Strings *warnings) {
    for (size_t i = 0; i < HEALTH_N_SIGNS; i++) {
        double value = json_number(metrics, SIGNS[i].metric, NAN);
        if (isnan(value)) continue;
        char *warning = SIGNS[i].check(health, value, metrics);
        int n_steps = health->spells[i].n_steps = warning ? health->spells[i].n_steps + 1 : 0;
        if (!warning) health->spells[i].is_reported = false;
        if (warnings && n_steps >= HEALTH_PATIENCE_STEPS && !health->spells[i].is_reported) {
            VEC_PUSH(warnings, text_format("%d steps in a row: %s", n_steps, warning));
            health->spells[i].is_reported = true;
        }
        free(warning);
    }
}
