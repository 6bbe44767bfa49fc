/* tally.h: what came of the episodes that all ranks played, group by group. */
#ifndef TRAIN_TALLY_H
#define TRAIN_TALLY_H
#include "engine/cluster/cluster.h"
#include "engine/rollout/episode.h"

/* Sums over episodes. Those with an error count only in `n_errors`. */
typedef struct {
    size_t n_episodes, n_errors, n_successes, n_scored;
    size_t n_turns, n_invalid, n_cut_off, n_shortened, n_with_memory; /* turns */
    size_t n_tokens, n_response_tokens;
    double reward, score, score_squares;
} Tally;

enum { KIND_BYTES = 96 };

typedef struct {
    Tally arms[ARM_SKILL + 1];
    bool rewards_differ;
    char kind[KIND_BYTES]; /* of its task; may be empty */
} GroupTally;

/* The same on every rank, and for any number of ranks. */
typedef struct {
    GroupTally *groups;
    size_t n_groups;
    char *first_error; /* with its task; NULL if there was none */
} Tallies;

/* `groups` are this rank's. */
Tallies tallies_collect(Cluster *cluster, const Groups *groups);
void tallies_free(Tallies *tallies);

enum { BOTH_ARMS = -1 };

/* `arm` is an Arm or BOTH_ARMS. A NULL `kind` takes all groups. */
Tally tallies_sum(const Tallies *tallies, int arm, const char *kind);

#endif
