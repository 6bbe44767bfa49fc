/* metrics.h: a step's figures, as one flat JSON object. A mean over nothing is left out. */
#ifndef TRAIN_METRICS_H
#define TRAIN_METRICS_H
#include "engine/learn/staleness.h"
#include "engine/train/rollout_context.h"

cJSON *metrics_create(int step);
void metrics_add(cJSON *metrics, const char *key, double value);
void metrics_add_mean(cJSON *metrics, const char *key, double sum, size_t n);

/* SECTION/invalid, inadmissible, errors, forfeits and info/NAME. */
void metrics_add_failures(cJSON *metrics, const char *section, const RolloutStats *stats);
void metrics_add_rollouts(cJSON *metrics, const RolloutStats *stats);
void metrics_add_updates(cJSON *metrics, const UpdateStats *stats);
void metrics_add_staleness(cJSON *metrics, const StaleSums *sums);
/* The time that the device has spent in each phase since `before`. */
void metrics_add_phases(cJSON *metrics, Device *device, const PhaseTimes *before);
/* What each rank has waited and sent since `before`, if there are several. All must call it. */
void metrics_add_ranks(cJSON *metrics, const Engine *engine, ClusterUse before);

#endif
