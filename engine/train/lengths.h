/* lengths.h: how many turns episodes are expected to last, and so which rank plays a group. It goes
 * by counts and never by the clock, and is the same on every rank. */
#ifndef TRAIN_LENGTHS_H
#define TRAIN_LENGTHS_H
#include "engine/base/packing.h"
#include "engine/train/rollout_context.h"

typedef struct {
    size_t longest, of_group; /* the last step's longest episode, and its mean group */
    /* Of each training task's last group, or 0. Empty where tasks seldom come again. */
    Ids of_tasks;
} Lengths;

/* Before any step, every episode is taken to last as long as it may. The caller frees `of_tasks`.
 */
Lengths lengths_make(const RolloutContext *context);
/* `tasks` has the place of each group's task among the training tasks. */
void lengths_learn(Lengths *lengths, const RolloutStats *stats, const int32_t *tasks);

/* Gives each of `n` new groups a rank, the longest first and each to the rank with the least to do.
 * `loads` has the turns that each rank is expected to play, and grows. */
void lengths_assign(const Lengths *lengths, int *ranks, size_t *loads, int n_ranks,
                    const int32_t *tasks, size_t n);

void lengths_pack(Text *out, const Lengths *lengths);
/* Into those of lengths_make. Counts of another list of tasks are dropped. */
void lengths_unpack(Unpacker *in, Lengths *lengths);

#endif
