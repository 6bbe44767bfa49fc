/* staleness.h: corrects for responses that older weights sampled, as in decoupled PPO (Hilton et
 * al., arXiv 2110.00641).
 *
 * Such a response is scored again, under the prompt that it was sampled with, by the weights that
 * the step begins with. Those log-probabilities anchor its importance ratio and so its clip, and
 * each token's policy term is weighted by min(exp(anchor - behaviour), cap). */
#ifndef LEARN_STALENESS_H
#define LEARN_STALENESS_H
#include "engine/learn/minibatch.h"

/* Over the targets of all ranks. */
typedef struct {
    size_t n_targets, n_stale;
    size_t n_weighted, n_truncated; /* of the stale ones, those with an advantage, and at the cap */
    double weight;                  /* summed over the weighted ones */
} StaleSums;

/* All zeros to begin with. */
typedef struct {
    Floats storage; /* which the examples borrow; the caller frees it after the last update */
    size_t n_nodes; /* that this rank computed */
    StaleSums sums;
} Staleness;

/* Before a step's first update, on every rank, with the weights' `policy_version`. */
bool staleness_correct(Staleness *out, const Learner *learner, Minibatches *minibatches,
                       int policy_version, double temperature, Error *err);

#endif
