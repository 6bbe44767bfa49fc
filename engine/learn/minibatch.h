/* minibatch.h: turns a step's trajectories into examples, and divides them among its updates.
 *
 * A group is cut into as many pieces as it can be while few of its shared tokens are computed
 * twice. Each group's pieces are spread evenly over the step, which is then cut into M equal
 * mini-batches. So a group costs the same however many others there are, and the mini-batches do
 * not depend on how groups are spread over ranks. */
#ifndef LEARN_MINIBATCH_H
#define LEARN_MINIBATCH_H
#include "engine/learn/update.h"

typedef VEC(Examples) Minibatches;

/* M is the number of all ranks' calls over train.minibatch_turns, rounded up. Each call of a
 * trajectory that did not fail becomes an example, which borrows its tokens: of distillation if it
 * has a distil_weight, or else of the policy gradient with this `min_logprob`. `groups` are this
 * rank's.
 *
 * If `n_dealt` is not 0, M is at least that, and groups are dealt out instead. The calls with one
 * prompt stay together, so that a state's good and bad actions meet in one update, and a small
 * group stays whole. */
Minibatches minibatches_split(Cluster *cluster, const TrajectoryGroups *groups,
                              const UpdateOptions *options, float min_logprob, size_t n_dealt);
void minibatches_free(Minibatches *minibatches);

#endif
