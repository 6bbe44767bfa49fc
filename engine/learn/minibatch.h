/* minibatch.h: divides a step's turns among its updates.
 *
 * Each group's turns, rollouts in a seeded order, are cut into as many consecutive runs as there
 * are updates, and mini-batch m is run m of every group. So a mini-batch keeps most of what its
 * turns share, and does not depend on how groups are spread over ranks. */
#ifndef LEARN_MINIBATCH_H
#define LEARN_MINIBATCH_H
#include "engine/cluster/cluster.h"
#include "engine/learn/tree.h"
#include "engine/rollout/prompt.h"

/* All zeros is empty. */
typedef struct {
    VEC(Examples) batches;
    VEC(Ids *) prompts; /* those that were rendered again */
} Minibatches;

/* Leaves out episodes with errors. With `without_memory`, a turn that saw the memory is trained on
 * its prompt rendered again without it. Borrows from `groups`, which are this rank's. */
bool minibatches_split(Minibatches *out, Cluster *cluster, const Groups *groups, size_t size,
                       const Prompter *prompter, bool without_memory, Error *err);
void minibatches_free(Minibatches *minibatches);

#endif
