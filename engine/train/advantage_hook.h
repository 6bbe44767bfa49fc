/* advantage_hook.h: lets a Hook replace a group's advantages, as docs/advantage-hook.md defines. */
#ifndef TRAIN_ADVANTAGE_HOOK_H
#define TRAIN_ADVANTAGE_HOOK_H
#include "engine/train/rollout_context.h"

/* Shows the context's hook each group that is not discarded, with the advantages that it has
 * recorded. The answer goes into the group's trajectories, or discards it. Every rank calls it. */
bool advantage_hook_apply(const RolloutContext *context, Groups *groups, TrajectoryGroups *scored,
                          cJSON *metrics, int step, Error *err);

#endif
