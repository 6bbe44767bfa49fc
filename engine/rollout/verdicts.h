/* verdicts.h: who won, where the environment does not say. All ranks' episodes decide together. */
#ifndef ROLLOUT_VERDICTS_H
#define ROLLOUT_VERDICTS_H
#include "engine/cluster/cluster.h"
#include "engine/rollout/episode.h"

/* What the environment has ever been seen to do. One batch may not show it: a policy that has
 * learnt to earn full marks earns only ones. */
typedef struct {
    bool grades, states_wins;
} Habits;

typedef struct {
    bool knows_success;
    bool has_score;
    /* Of the episodes that finished; infinite if there are none. One that broke counts for no more.
     */
    double lowest_reward, lowest_score;
} Verdicts;

/* Leaves the success of this rank's episodes known for all of them, or for none that finished.
 * Rewards give it if all are binary. Otherwise an episode with no statement is a loss if the
 * environment states its wins, or states every ending but a time-out. Adds to `habits`. */
Verdicts verdicts_settle(Cluster *cluster, Groups *groups, Habits *habits);

#endif
