/* metrics.h: what a step did with the bank, and warnings when it did nothing. Retrievals are
 * counted from finished training groups, so that validation cannot disturb them. */
#ifndef SKILLBANK_D2SKILL_METRICS_H
#define SKILLBANK_D2SKILL_METRICS_H
#include "skillbank/d2skill/reflection.h"
#include "skillbank/d2skill/retrieval.h"

typedef struct {
    size_t n_hits;      /* turns that showed a skill of this pool */
    bool missed;        /* some group searched it, while it held skills, and never found one */
    double best_cosine; /* if so, the nearest that such a group came */
} PoolCounts;

/* Of the skill arm. All zeros is no usage. */
typedef struct {
    size_t n_turns;
    size_t n_hits; /* turns that showed any skill */
    PoolCounts pools[N_POOLS];
} RetrievalCounts;

/* Fills the object `json` with a group's usage. The bank is as the rollouts saw it. */
bool metrics_review_group(cJSON *json, const Group *group, Bank *bank, EmbeddingCache *cache,
                          const SkillOptions *options, Error *err);
/* Adds such an object to the total. */
void metrics_add_group(RetrievalCounts *total, const cJSON *json);

/* Of one step. */
typedef struct {
    RetrievalCounts usage;
    ReflectionCounts reflection;
    size_t n_credited, n_pruned;
} BankMetrics;

/* Steps in a row on which something had its chance and did nothing. */
typedef struct {
    int n_steps;
    bool ever_worked;
} IdleStreak;

/* Starts as all zeros. It decides nothing but warnings, so checkpoints leave it out. */
typedef struct {
    IdleStreak selection, reflector, retrieval[N_POOLS];
    double best_cosine[N_POOLS]; /* during each streak in `retrieval` */
} IdleWarnings;

/* All but the retrievals. */
void metrics_report_learning(cJSON *metrics, const BankMetrics *totals, const Bank *bank);
void metrics_report_bank(cJSON *metrics, const BankMetrics *totals, const Bank *bank);

/* Called once a step. Logs one warning for each idle streak, with its cause. */
void metrics_warn_if_idle(IdleWarnings *idle, const BankMetrics *totals, const Bank *bank,
                          const Reflector *reflector, const SkillOptions *options,
                          bool is_last_step);

#endif
