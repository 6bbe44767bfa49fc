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

static void add_success(cJSON *metrics, const char *key, EpisodeStats totals) {
    metrics_add_mean(metrics, key, (double)totals.n_successes, totals.n_episodes);
}

static void add_in(cJSON *metrics, const char *section, const char *name, double sum, size_t n) {
    AUTO_FREE char *key = text_format("%s/%s", section, name);
    metrics_add_mean(metrics, key, sum, n);
}

void metrics_add_failures(cJSON *metrics, const char *section, const RolloutStats *stats) {
    EpisodeStats all = rollout_stats_sum(stats, BOTH_ARMS, NULL);
    add_in(metrics, section, "invalid", (double)all.n_invalid, all.n_turns);
    add_in(metrics, section, "inadmissible", (double)all.n_inadmissible, all.n_with_actions);
    add_in(metrics, section, "errors", (double)all.n_errors, 1);
    add_in(metrics, section, "forfeits", (double)all.n_forfeits, 1);
    const cJSON *mean = NULL;
    cJSON_ArrayForEach (mean, stats->info) {
        AUTO_FREE char *key = text_format("%s/info/%s", section, mean->string);
        metrics_add(metrics, key, mean->valuedouble);
    }
}

void metrics_add_rollouts(cJSON *metrics, const RolloutStats *stats) {
    EpisodeStats all = rollout_stats_sum(stats, BOTH_ARMS, NULL);
    if (stats->outcomes.knows_success) {
        add_success(metrics, "train/success", all);
        add_success(metrics, "train/success_skill", rollout_stats_sum(stats, ARM_SKILL, NULL));
        add_success(metrics, "train/success_baseline",
                    rollout_stats_sum(stats, ARM_BASELINE, NULL));
    }
    for (Arm arm = 0; !stats->outcomes.knows_success && arm <= ARM_SKILL; arm++) {
        EpisodeStats part = rollout_stats_sum(stats, (int)arm, NULL);
        metrics_add_mean(metrics, arm == ARM_SKILL ? "train/reward_skill" : "train/reward_baseline",
                         part.reward, part.n_episodes);
    }
    size_t n_varied = 0, n_mixed = 0;
    for (size_t g = 0; g < stats->n_groups; g++) {
        n_varied += stats->groups[g].rewards_differ;
        n_mixed += stats->groups[g].starts_differ;
    }
    if (count_finished(&all)) {
        metrics_add_mean(metrics, "train/reward", all.reward, all.n_episodes);
        metrics_add_mean(metrics, "train/varied_groups", (double)n_varied, stats->n_groups);
    }
    if (stats->outcomes.has_score)
        metrics_add_mean(metrics, "train/score", all.score, all.n_episodes);
    metrics_add_mean(metrics, "train/mixed_starts", (double)n_mixed, stats->n_groups);
    metrics_add_mean(metrics, "train/turns", (double)all.n_turns, all.n_episodes);
    metrics_add_failures(metrics, "train", stats);
    metrics_add_mean(metrics, "train/cut_off", (double)all.n_cut_off, all.n_turns);
    metrics_add(metrics, "train/shortened_prompts", (double)all.n_shortened);
}

void metrics_add_updates(cJSON *metrics, const UpdateStats *stats) {
    size_t n_policy = stats->n_targets - stats->n_distilled;
    metrics_add(metrics, "tokens/computed", (double)stats->n_nodes);
    if (stats->n_distilled) metrics_add(metrics, "tokens/distilled", (double)stats->n_distilled);
    metrics_add_mean(metrics, "policy/loss", stats->loss, stats->n_targets);
    metrics_add_mean(metrics, "policy/entropy", stats->entropy, stats->n_scored);
    metrics_add_mean(metrics, "policy/kl", stats->kl, n_policy);
    metrics_add_mean(metrics, "policy/clipped", stats->clipped, n_policy);
    metrics_add_mean(metrics, "policy/teacher_kl", stats->teacher_kl, stats->n_distilled);
    metrics_add_mean(metrics, "policy/logprob_gap", stats->gap, stats->n_gaps);
    metrics_add_mean(metrics, "policy/grad_norm", stats->grad_norm, (size_t)stats->n_updates);
    metrics_add(metrics, "policy/updates", stats->n_updates);
    metrics_add(metrics, "policy/skipped_updates", stats->n_skipped);
}

void metrics_add_staleness(cJSON *metrics, const StaleSums *sums) {
    metrics_add_mean(metrics, "stale/tokens", (double)sums->n_stale, sums->n_targets);
    metrics_add_mean(metrics, "stale/weight", sums->weight, sums->n_weighted);
    metrics_add_mean(metrics, "stale/truncated", (double)sums->n_truncated, sums->n_weighted);
}

void metrics_add_phases(cJSON *metrics, Device *device, const PhaseTimes *before) {
    PhaseTimes now = device->queue.read_phases(device);
    for (Phase phase = PHASE_NONE + 1; phase < N_PHASES; phase++) {
        AUTO_FREE char *key = text_format("time/%s", phase_name(phase));
        metrics_add(metrics, key, now.seconds[phase] - before->seconds[phase]);
    }
}

void metrics_add_ranks(cJSON *metrics, const Engine *engine, ClusterUse before) {
    if (!engine->cluster) return;
    ClusterUse own = cluster_use(engine->cluster);
    own.idle_s -= before.idle_s;
    own.n_bytes_sent -= before.n_bytes_sent;
    size_t n_ranks = 0, n_bytes = 0;
    AUTO_FREE ClusterUse *all = cluster_all_gather(engine->cluster, &own, 1, sizeof own, &n_ranks);
    double idle_s = 0;
    for (size_t rank = 0; rank < n_ranks; rank++) {
        AUTO_FREE char *key = text_format("time/idle/%zu", rank);
        metrics_add(metrics, key, all[rank].idle_s);
        idle_s += all[rank].idle_s;
        n_bytes += all[rank].n_bytes_sent;
    }
    metrics_add_mean(metrics, "time/idle", idle_s, n_ranks);
    metrics_add(metrics, "cluster/ranks", (double)n_ranks);
    metrics_add(metrics, "cluster/gradient_bytes",
                (double)(engine->optimiser.n_grads * sizeof(float)));
    metrics_add(metrics, "cluster/tcp_bytes", (double)n_bytes);
}
