/* agreement.h: checks that the ranks of a job are alike. Every rank must call them. */
#ifndef TRAIN_AGREEMENT_H
#define TRAIN_AGREEMENT_H
#include "engine/train/rollout_context.h"

/* All but the keys under cpu. and memory. */
bool agreement_check_settings(Cluster *cluster, Config config, Error *err);
/* The lists of tasks. */
bool agreement_check_tasks(const RolloutContext *context, Error *err);
/* The adapter and the memory, bit for bit. */
bool agreement_check_state(const RolloutContext *context, Error *err);

#endif
