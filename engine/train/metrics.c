#include "engine/train/metrics.h"

cJSON *metrics_create(int step) {
    cJSON *metrics = cJSON_CreateObject();
    metrics_add(metrics, "step", step);
    return metrics;
}

void metrics_add(cJSON *metrics, const char *key, double value) {
    cJSON_AddNumberToObject(metrics, key, value);
}

void metrics_add_mean(cJSON *metrics, const char *key, double sum, size_t n) {
    if (n) metrics_add(metrics, key, sum / (double)n);
}

static void add_success(cJSON *metrics, const char *key, Tally tally) {
    metrics_add_mean(metrics, key, (double)tally.n_successes, tally.n_episodes);
}

void metrics_add_rollouts(cJSON *metrics, const Groups *groups) {
    Tally all = tally_groups(groups, BOTH_ARMS);
    add_success(metrics, "train/success", all);
    add_success(metrics, "train/success_skill", tally_groups(groups, ARM_SKILL));
    add_success(metrics, "train/success_baseline", tally_groups(groups, ARM_BASELINE));
    metrics_add_mean(metrics, "train/reward", all.reward, all.n_episodes);
    metrics_add_mean(metrics, "train/turns", (double)all.n_turns, all.n_episodes);
    metrics_add_mean(metrics, "train/invalid", (double)all.n_invalid, all.n_turns);
    metrics_add_mean(metrics, "train/cut_off", (double)all.n_cut_off, all.n_turns);
    metrics_add(metrics, "train/shortened_prompts", (double)all.n_shortened);
    metrics_add(metrics, "train/errors", (double)all.n_errors);
    metrics_add(metrics, "tokens/total", (double)all.n_tokens);
    metrics_add(metrics, "tokens/response", (double)all.n_response_tokens);
}

void metrics_add_updates(cJSON *metrics, const UpdateStats *stats) {
    metrics_add(metrics, "tokens/computed", (double)stats->n_nodes);
    metrics_add_mean(metrics, "policy/loss", stats->loss, stats->n_targets);
    metrics_add_mean(metrics, "policy/entropy", stats->entropy, stats->n_targets);
    metrics_add_mean(metrics, "policy/kl", stats->kl, stats->n_targets);
    metrics_add_mean(metrics, "policy/clipped", stats->clipped, stats->n_targets);
    metrics_add_mean(metrics, "policy/logprob_gap", stats->gap, stats->n_gaps);
    metrics_add_mean(metrics, "policy/grad_norm", stats->grad_norm, (size_t)stats->n_updates);
    metrics_add(metrics, "policy/updates", stats->n_updates);
    metrics_add(metrics, "policy/skipped_updates", stats->n_skipped);
}
