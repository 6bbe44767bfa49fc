/* step.h: one training step: roll out, score, update, remember. It knows no method by name. */
#ifndef TRAIN_STEP_H
#define TRAIN_STEP_H
#include "engine/train/rollout_context.h"

/* Fills this rank's `groups` and the job's `tallies`, which the caller frees, and adds to
 * `metrics`. What a step does depends only on the settings, its number, the adapter, the optimiser
 * and the memory. */
bool step_run(const RolloutContext *context, Groups *groups, Tallies *tallies, cJSON *metrics,
              int number, Error *err);

#endif
