/* search.h: where a group that has no win is forked next, and which of its twins have won. It keeps
 * nothing between calls: the group's episodes say what has been tried. */
#ifndef SKILLBANK_FORK_SEARCH_H
#define SKILLBANK_FORK_SEARCH_H
#include "engine/rollout/episode.h"
#include "skillbank/fork/fork.h"

/* A state to fork at, as the turn that first reached it. */
typedef struct {
    const Episode *parent;
    size_t turn;
    VEC(const char *) untried; /* admissible actions that no episode has taken there */
} ForkPoint;

/* Twins that are played together. */
typedef struct {
    VEC(ForkPoint) points; /* none if the search is over */
    size_t n_twins;        /* the most that they may have in all */
} ForkWave;

/* Sets `won`, `kept` and `shortfall` of the group's twins, which have all ended. */
void search_judge(Group *group);
/* Whether a rollout or a twin has succeeded, or not even the start can be had again. */
bool search_is_over(const Group *group);
/* For a search that is not over. It borrows from the group. */
ForkWave search_choose(const Group *group, const ForkOptions *options);
/* A state's twins share its untried actions out, or sample freely if it lists none. */
void search_add_twins(Group *group, const ForkWave *wave);
void fork_wave_free(ForkWave *wave);

/* The twin's outcome, less the mean of the rollouts that stood where it was forked. */
double search_credit(const Group *group, const Episode *twin);

#endif
