/* tally.h: what came of the episodes that all ranks played, group by group. */
#ifndef TRAIN_TALLY_H
#define TRAIN_TALLY_H
#include "engine/rollout/verdicts.h"

typedef struct {
    double sum, squares;
} Sums;

/* Sums over all the episodes that were attempted. One that broke is a loss, with no more than the
 * lowest reward and score of those that finished. */
typedef struct {
    size_t n_episodes, n_successes;
    size_t n_errors, n_forfeits; /* the second are among the first */
    size_t n_turns, n_invalid, n_inadmissible, n_cut_off, n_shortened, n_with_memory; /* turns */
    size_t n_with_actions, n_with_info;                                               /* likewise */
    size_t n_tokens, n_response_tokens;
    Sums reward, score;
} Tally;

static inline size_t tally_finished(const Tally *tally) {
    return tally->n_episodes - tally->n_errors;
}

/* Whether no episode finished, or faults that were not the agent's took most. */
static inline bool is_ruined(size_t n_finished, size_t n_errors, size_t n_forfeits) {
    return n_finished == 0 || n_errors - n_forfeits > n_finished + n_forfeits;
}

enum { KIND_BYTES = 96 };

typedef struct {
    Tally arms[ARM_SKILL + 1];
    bool rewards_differ, starts_differ;
    char kind[KIND_BYTES]; /* of its task; may be empty */
} GroupTally;

/* The same on every rank, and for any number of ranks. */
typedef struct {
    GroupTally *groups;
    size_t n_groups;
    Verdicts verdicts;
    char *first_error; /* with its task; NULL if there was none */
    cJSON *info; /* the mean of each of the environment's numbers, over the turns that gave it */
} Tallies;

/* `groups` are this rank's. It settles their verdicts. */
Tallies tallies_collect(Cluster *cluster, Groups *groups, Habits *habits);
void tallies_free(Tallies *tallies);

enum { BOTH_ARMS = -1 };

/* `arm` is an Arm or BOTH_ARMS. A NULL `kind` takes all groups. */
Tally tallies_sum(const Tallies *tallies, int arm, const char *kind);

#endif
