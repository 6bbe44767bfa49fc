/* draws.h: draws a step's tasks and rolls them out, with DAPO's dynamic sampling if it is asked
 * for.
 *
 * The first batch is the same with train.filter_groups and without. Each further batch has a fresh
 * task for each flat group of the batch before, which is then `discarded`. So rollout.tasks groups
 * are always left to train on. Groups are numbered on from batch to batch, whatever the ranks.
 *
 * With rollout.max_staleness, the first batches of that many later steps play beside this step's,
 * each up to its share of the longest episode, and are carried over. */
#ifndef TRAIN_DRAWS_H
#define TRAIN_DRAWS_H
#include "engine/train/backlog.h"

/* Fills `groups` with this rank's share of all batches, and `stats` with the job's statistics of
 * the first, which the filter cannot bias. The caller frees both, also after a failure. */
bool draws_roll_out(const RolloutContext *context, Backlog *backlog, Groups *groups,
                    RolloutStats *stats, cJSON *metrics, int step, Error *err);

#endif
