/* replicas.h: checks that the data-parallel replicas are identical. Every rank must call them. */
#ifndef TRAIN_REPLICAS_H
#define TRAIN_REPLICAS_H
#include "engine/train/rollout_context.h"

/* All but those with KEY_PER_RANK. */
bool replicas_check_settings(Cluster *cluster, Config config, Error *err);
/* The lists of tasks. */
bool replicas_check_tasks(const RolloutContext *context, Error *err);
/* The adapter and the memory, bit for bit. It must be called at the start and after every step, as
 * it then reads only the memory's changes. `params` is a host copy of the adapter, or NULL to have
 * one made. */
bool replicas_check_state(const RolloutContext *context, const float *params, Error *err);

#endif
