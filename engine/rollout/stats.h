/* stats.h: which episodes succeeded, and the statistics of all ranks' rollouts. */
#ifndef ROLLOUT_STATS_H
#define ROLLOUT_STATS_H
#include "engine/cluster/cluster.h"
#include "engine/rollout/episode.h"

/* What the environment has ever been seen to do. One batch may not show it: a policy that has
 * learnt to earn full marks earns only ones. */
typedef struct {
    bool saw_graded_rewards, saw_stated_wins;
} SuccessSignals;

typedef struct {
    bool knows_success;
    bool has_score;
    /* Of the finished episodes, or infinite. One with an error counts for no more. */
    double lowest_reward, lowest_score;
} OutcomeSummary;

/* Leaves the success of this rank's episodes known for all of them, or for none that finished.
 * Rewards give it if all are binary. Otherwise an episode with no statement is a loss if the
 * environment states its wins, or states every ending but a time-out. Twins follow the rule that
 * the rollouts decide. Adds to `success_signals`. */
OutcomeSummary success_resolve(Cluster *cluster, Groups *groups, SuccessSignals *success_signals);

/* Sums over all the episodes that were attempted. One that broke is a loss, with no more than the
 * lowest reward and score of those that finished. */
typedef struct {
    size_t n_episodes, n_successes;
    size_t n_errors, n_forfeits; /* the second are among the first */
    size_t n_turns, n_invalid, n_inadmissible, n_cut_off, n_shortened, n_with_memory; /* turns */
    size_t n_with_actions, n_with_info;                                               /* likewise */
    size_t n_tokens, n_response_tokens;
    double reward, score;
} EpisodeStats;

static inline size_t count_finished(const EpisodeStats *totals) {
    return totals->n_episodes - totals->n_errors;
}

/* Whether no episode finished, or faults that were not the agent's took most. */
static inline bool mostly_failed(size_t n_finished, size_t n_errors, size_t n_forfeits) {
    return n_finished == 0 || n_errors - n_forfeits > n_finished + n_forfeits;
}

enum { KIND_BYTES = 96 };

typedef struct {
    EpisodeStats arms[ARM_SKILL + 1];
    size_t longest; /* the turns of its longest episode */
    bool rewards_differ, starts_differ;
    char kind[KIND_BYTES]; /* of its task; may be empty */
} GroupStats;

/* The same on every rank, and for any number of ranks. */
typedef struct {
    GroupStats *groups;
    size_t n_groups;
    OutcomeSummary outcomes;
    char *first_error; /* with its task; NULL if there was none */
    cJSON *info; /* the mean of each of the environment's numbers, over the turns that gave it */
    double recall_s; /* but this is this rank's time in Memory.recall */
} RolloutStats;

/* Whether its rollouts all earned the same, and no twin did better. */
bool group_is_flat(const Group *group);

/* `groups` are this rank's. It calls success_resolve on them. */
RolloutStats rollout_stats_collect(Cluster *cluster, Groups *groups,
                                   SuccessSignals *success_signals);
void rollout_stats_free(RolloutStats *stats);

enum { BOTH_ARMS = -1 };

/* `arm` is an Arm or BOTH_ARMS. A NULL `kind` takes all groups. */
EpisodeStats rollout_stats_sum(const RolloutStats *stats, int arm, const char *kind);
bool rollout_stats_mostly_failed(const RolloutStats *stats);

typedef struct {
    double sum, squares;
} Sums;

/* Sums over groups of their means. The episodes of one task are not independent, so an interval
 * must go by these. */
typedef struct {
    size_t n_tasks;
    double passes; /* pass@k, which for k = 1 is the mean success */
    Sums reward, score;
} TaskStats;

/* Each group must have at least `k` episodes in that arm. */
TaskStats rollout_stats_by_task(const RolloutStats *stats, Arm arm, const char *kind, size_t k);

#endif
