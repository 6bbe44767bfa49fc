#include "engine/rollout/stats.h"

#include <math.h>
#include <stdio.h>

#include "engine/rollout/gather.h"

typedef struct {
    size_t n_graded, n_stated, n_stated_wins, n_silent_endings;
    double lowest_reward, lowest_score;
} OutcomeCounts;

static void add_counts(OutcomeCounts *sum, OutcomeCounts part) {
    sum->n_graded += part.n_graded;
    sum->n_stated += part.n_stated;
    sum->n_stated_wins += part.n_stated_wins;
    sum->n_silent_endings += part.n_silent_endings;
    sum->lowest_reward = fmin(sum->lowest_reward, part.lowest_reward);
    sum->lowest_score = fmin(sum->lowest_score, part.lowest_score);
}

static OutcomeCounts count_outcome(const Episode *episode) {
    bool is_whole = !episode->error;
    return (OutcomeCounts){.n_graded = !episode_has_binary_reward(episode),
                           .n_stated = is_whole && !episode->success_unknown,
                           .n_stated_wins = episode->success,
                           .n_silent_endings = episode->success_unknown && !episode->out_of_turns,
                           .lowest_reward = is_whole ? episode->reward : INFINITY,
                           .lowest_score =
                               is_whole && episode->has_score ? episode->score : INFINITY};
}

static OutcomeCounts count_outcomes(Cluster *cluster, const Groups *groups) {
    OutcomeCounts own = {.lowest_reward = INFINITY, .lowest_score = INFINITY}, all = own;
    for (const Group *group = groups->items; group < groups->items + groups->n; group++)
        for (int e = 0; e < group->n_episodes; e++)
            add_counts(&own, count_outcome(&group->episodes[e]));
    size_t n_ranks = 0;
    AUTO_FREE OutcomeCounts *of_ranks = cluster_all_gather(cluster, &own, 1, sizeof own, &n_ranks);
    for (size_t rank = 0; rank < n_ranks; rank++) add_counts(&all, of_ranks[rank]);
    return all;
}

OutcomeSummary success_resolve(Cluster *cluster, Groups *groups, SuccessSignals *success_signals) {
    OutcomeCounts all = count_outcomes(cluster, groups);
    success_signals->saw_graded_rewards |= all.n_graded > 0;
    success_signals->saw_stated_wins |= all.n_stated_wins > 0;
    bool is_binary = !success_signals->saw_graded_rewards;
    bool is_known =
        is_binary || success_signals->saw_stated_wins || (all.n_stated && !all.n_silent_endings);
    for (Group *group = groups->items; group < groups->items + groups->n; group++) {
        for (size_t e = 0; e < group_count_played(group); e++) {
            Episode *episode = group_played(group, e);
            if (episode->success_unknown)
                episode->success =
                    is_binary && episode->reward == 1 && episode_has_binary_reward(episode);
            episode->success_unknown = !is_known && !episode->error;
        }
    }
    return (OutcomeSummary){.knows_success = is_known,
                            .has_score = isfinite(all.lowest_score),
                            .lowest_reward = all.lowest_reward,
                            .lowest_score = all.lowest_score};
}

static void add_episode(EpisodeStats *totals, const Episode *episode,
                        const OutcomeSummary *outcomes) {
    totals->n_episodes++;
    totals->n_successes += episode->success;
    totals->n_errors += episode->error != NULL;
    totals->n_forfeits += episode->forfeit;
    totals->reward +=
        episode->error ? fmin(episode->reward, outcomes->lowest_reward) : episode->reward;
    totals->score += episode->error || !episode->has_score
                         ? fmin(episode->score, outcomes->lowest_score)
                         : episode->score;
    totals->n_turns += episode->turns.n;
    for (size_t t = 0; t < episode->turns.n; t++) {
        const Turn *turn = &episode->turns.items[t];
        totals->n_invalid += !turn->valid;
        totals->n_inadmissible += turn->actions.n && !turn->admissible;
        totals->n_with_actions += turn->actions.n > 0;
        totals->n_with_info += turn->info != NULL;
        totals->n_cut_off += turn->sampled.cut_off;
        totals->n_shortened += turn->n_dropped > 0;
        totals->n_with_memory += turn->memory != NULL;
        if (!episode_counts(episode)) continue;
        totals->n_tokens += turn->prompt.n + turn->sampled.ids.n;
        totals->n_response_tokens += turn->sampled.ids.n;
    }
}

/* A forfeit ranks below any episode that finished. */
static bool rewards_differ(const Group *group) {
    const Episode *last = NULL;
    bool has_forfeit = false;
    for (const Episode *episode = group->episodes; episode < group->episodes + group->n_episodes;
         episode++) {
        has_forfeit |= episode->forfeit;
        if (episode->error) continue;
        if (last && episode->reward != last->reward) return true;
        last = episode;
    }
    return last && has_forfeit;
}

bool group_is_flat(const Group *group) {
    for (size_t t = 0; t < group->twins.n; t++)
        if (group->twins.items[t]->fork.won) return false;
    return !rewards_differ(group);
}

static bool starts_differ(const Group *group) {
    const Episode *last = NULL;
    for (const Episode *episode = group->episodes; episode < group->episodes + group->n_episodes;
         episode++) {
        if (episode->turns.n == 0) continue;
        if (last &&
            !(text_equal(episode->task, last->task) &&
              text_equal(episode->turns.items->observation, last->turns.items->observation)))
            return true;
        last = episode;
    }
    return false;
}

/* `totals` has [sum, count] for each name, and takes no more names than a chart could show. */
static void add_info(cJSON *totals, const char *name, double sum, double count) {
    cJSON *total = cJSON_GetObjectItemCaseSensitive(totals, name);
    if (total) {
        cJSON_SetNumberHelper(total->child, total->child->valuedouble + sum);
        cJSON_SetNumberHelper(total->child->next, total->child->next->valuedouble + count);
    } else if (cJSON_GetArraySize(totals) < MAX_INFO_NAMES) {
        cJSON_AddItemToObject(totals, name, cJSON_CreateDoubleArray((double[]){sum, count}, 2));
    }
}

static cJSON *total_info(const Group *group) {
    cJSON *totals = cJSON_CreateObject();
    const cJSON *member = NULL;
    for (const Episode *episode = group->episodes; episode < group->episodes + group->n_episodes;
         episode++)
        for (size_t t = 0; t < episode->turns.n; t++)
            cJSON_ArrayForEach (member, episode->turns.items[t].info)
                add_info(totals, member->string, member->valuedouble, 1);
    return totals;
}

static cJSON *collect_info(Cluster *cluster, const Groups *groups) {
    AUTO_JSON cJSON *of_groups = cJSON_CreateArray(), *totals = cJSON_CreateObject();
    for (size_t g = 0; g < groups->n; g++)
        cJSON_AddItemToArray(of_groups, total_info(&groups->items[g]));
    of_groups = groups_all_gather_json(cluster, groups, of_groups);
    const cJSON *of_group = NULL, *total = NULL;
    cJSON_ArrayForEach (of_group, of_groups)
        cJSON_ArrayForEach (total, of_group)
            add_info(totals, total->string, total->child->valuedouble,
                     total->child->next->valuedouble);
    cJSON *means = cJSON_CreateObject();
    cJSON_ArrayForEach (total, totals)
        cJSON_AddNumberToObject(means, total->string,
                                total->child->valuedouble / total->child->next->valuedouble);
    return means;
}

/* Some rank must have one. */
static char *collect_first_error(Cluster *cluster, const Groups *groups) {
    AUTO_JSON cJSON *errors = cJSON_CreateArray();
    for (const Group *group = groups->items; group < groups->items + groups->n; group++) {
        AUTO_FREE char *text = NULL;
        for (int e = 0; !text && e < group->n_episodes; e++)
            if (group->episodes[e].error)
                text = text_format("on %s: %s", group->task_id, group->episodes[e].error);
        cJSON_AddItemToArray(errors, text ? cJSON_CreateString(text) : cJSON_CreateNull());
    }
    errors = groups_all_gather_json(cluster, groups, errors);
    const cJSON *error = errors->child;
    while (!cJSON_IsString(error)) error = error->next;
    return alloc_string(error->valuestring);
}

RolloutStats rollout_stats_collect(Cluster *cluster, Groups *groups,
                                   SuccessSignals *success_signals) {
    RolloutStats stats = {.outcomes = success_resolve(cluster, groups, success_signals)};
    AUTO_FREE GroupStats *own = NEW_ARRAY(GroupStats, groups->n);
    for (size_t g = 0; g < groups->n; g++) {
        own[g].rewards_differ = rewards_differ(&groups->items[g]);
        own[g].starts_differ = starts_differ(&groups->items[g]);
        for (int e = 0; e < groups->items[g].n_episodes; e++) {
            const Episode *episode = &groups->items[g].episodes[e];
            add_episode(&own[g].arms[episode->arm], episode, &stats.outcomes);
            own[g].longest = MAX(own[g].longest, episode->turns.n);
            if (episode->kind) snprintf(own[g].kind, KIND_BYTES, "%s", episode->kind);
        }
    }
    stats.groups = groups_all_gather(cluster, groups, own, sizeof *own, &stats.n_groups);
    EpisodeStats all = rollout_stats_sum(&stats, BOTH_ARMS, NULL);
    if (all.n_errors) stats.first_error = collect_first_error(cluster, groups);
    if (all.n_with_info) stats.info = collect_info(cluster, groups);
    return stats;
}

void rollout_stats_free(RolloutStats *stats) {
    free(stats->groups);
    free(stats->first_error);
    cJSON_Delete(stats->info);
    *stats = (RolloutStats){0};
}

static void add_stats(EpisodeStats *sum, const EpisodeStats *part) {
    sum->n_episodes += part->n_episodes;
    sum->n_errors += part->n_errors;
    sum->n_successes += part->n_successes;
    sum->n_forfeits += part->n_forfeits;
    sum->n_turns += part->n_turns;
    sum->n_invalid += part->n_invalid;
    sum->n_inadmissible += part->n_inadmissible;
    sum->n_with_actions += part->n_with_actions;
    sum->n_with_info += part->n_with_info;
    sum->n_cut_off += part->n_cut_off;
    sum->n_shortened += part->n_shortened;
    sum->n_with_memory += part->n_with_memory;
    sum->n_tokens += part->n_tokens;
    sum->n_response_tokens += part->n_response_tokens;
    sum->reward += part->reward;
    sum->score += part->score;
}

static bool is_of_kind(const GroupStats *group, const char *kind) {
    return !kind || text_equal(kind, group->kind);
}

EpisodeStats rollout_stats_sum(const RolloutStats *stats, int arm, const char *kind) {
    EpisodeStats sum = {0};
    for (size_t g = 0; g < stats->n_groups; g++) {
        const GroupStats *group = &stats->groups[g];
        if (!is_of_kind(group, kind)) continue;
        if (arm != ARM_SKILL) add_stats(&sum, &group->arms[ARM_BASELINE]);
        if (arm != ARM_BASELINE) add_stats(&sum, &group->arms[ARM_SKILL]);
    }
    return sum;
}

bool rollout_stats_mostly_failed(const RolloutStats *stats) {
    EpisodeStats all = rollout_stats_sum(stats, BOTH_ARMS, NULL);
    return mostly_failed(count_finished(&all), all.n_errors, all.n_forfeits);
}

/* The unbiased estimator of Chen et al., arXiv 2107.03374: 1 - C(n - c, k) / C(n, k), the chance
 * that k of the n episodes, drawn without replacement, include one of the c successes. */
static double estimate_pass(size_t n, size_t c, size_t k) {
    if (n - c < k) return 1;
    double all_fail = 1;
    for (size_t i = 0; i < k; i++) all_fail *= (double)(n - c - i) / (double)(n - i);
    return 1 - all_fail;
}

static void add_value(Sums *sums, double value) {
    sums->sum += value;
    sums->squares += value * value;
}

TaskStats rollout_stats_by_task(const RolloutStats *stats, Arm arm, const char *kind, size_t k) {
    TaskStats sum = {0};
    for (size_t g = 0; g < stats->n_groups; g++) {
        if (!is_of_kind(&stats->groups[g], kind)) continue;
        const EpisodeStats *task = &stats->groups[g].arms[arm];
        sum.n_tasks++;
        sum.passes += estimate_pass(task->n_episodes, task->n_successes, k);
        add_value(&sum.reward, task->reward / (double)task->n_episodes);
        add_value(&sum.score, task->score / (double)task->n_episodes);
    }
    return sum;
}
