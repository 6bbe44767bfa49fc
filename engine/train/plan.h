/* plan.h: decides how device memory is used, before any is. A step then allocates none.
 *
 * KV pages and training activations take turns in one arena. The plan gives each as much of the
 * budget as it can use: more pages, and more layers that keep their activations. */
#ifndef TRAIN_PLAN_H
#define TRAIN_PLAN_H
#include "engine/inference/scheduler.h"
#include "engine/learn/train_pass.h"
#include "engine/model/embedder.h"
#include "engine/train/options.h"

/* Opened, and not yet loaded. */
typedef struct {
    const EngineOptions *options;
    const Vocabulary *vocabulary;
    const Decoder *decoder;
    const Adapter *adapter;
    const Adapter *reference; /* or NULL */
    const Embedder *embedder; /* or NULL */
    size_t state_bytes;       /* of the optimiser and the advantages; 0 if there is no training */
    int n_sharers;            /* ranks that divide the free memory among them */
} PlanParts;

typedef struct {
    SchedulerSizes scheduler;
    TrainPassSizes train_pass; /* all zeros if there is no training */
    Workload workload;
    size_t weight_bytes, adapter_bytes, embedder_bytes, workspace_bytes;
    size_t sampling_bytes, training_bytes; /* the arena is the larger */
    size_t budget_bytes;
    bool is_limit_unmet; /* memory.limit_gb is more than is free, so that is the budget */
} Plan;

/* What cannot fit is refused, with the table and what to lower. */
bool plan_make(Plan *plan, const PlanParts *parts, Error *err);
/* The table, for the caller to free. */
char *plan_describe(const Plan *plan);

#endif
