/* update.h: GRPO's update of the adapter on a mini-batch. */
#ifndef LEARN_UPDATE_H
#define LEARN_UPDATE_H
#include "engine/learn/scorer.h"
#include "engine/model/optimiser.h"

/* All borrowed. */
typedef struct {
    const Settings *settings;
    Scorer *scorer;
    Optimiser *optimiser;
    const Adapter *reference; /* the policy that the run began with; NULL for the base model */
} Learner;

/* Sums over a step's updates. All zeros to begin with. */
typedef struct {
    int n_updates, n_skipped;
    double grad_norm; /* over updates that were not skipped */
    size_t n_nodes, n_targets;
    double loss, entropy, kl, clipped; /* over targets */
    size_t n_gaps;
    double gap; /* |trained - sampled log-probability|, over on-policy targets before any update */
} UpdateStats;

/* Adds the gradient of the mean loss over the examples' targets to the optimiser's. Sorts them. */
bool update_accumulate(const Learner *learner, Examples *examples, UpdateStats *stats, Error *err);
/* Applies the gradient, or says that it is not finite and drops it. */
bool update_apply(const Learner *learner, UpdateStats *stats, Error *err);

#endif
