/* usage.h: how much training rollouts retrieved. It is worked out from finished groups, so that
 * retrieval keeps no count that validation could disturb. */
#ifndef SKILLBANK_D2SKILL_USAGE_H
#define SKILLBANK_D2SKILL_USAGE_H
#include "skillbank/d2skill/retrieval.h"

typedef struct {
    size_t n_hits;      /* turns that showed a skill of this pool */
    bool missed;        /* some group searched it, while it held skills, and never found one */
    double best_cosine; /* if so, the nearest that such a group came */
} PoolUsage;

/* Of the skill arm. All zeros is no usage. */
typedef struct {
    size_t n_turns;
    size_t n_hits; /* turns that showed any skill */
    PoolUsage pools[N_POOLS];
} Usage;

/* Fills the object `json` with a group's usage. The bank is as the rollouts saw it. */
bool usage_review(cJSON *json, const Group *group, Bank *bank, EmbeddingCache *cache,
                  const SkillOptions *options, Error *err);
/* Adds such an object to the total. */
void usage_add(Usage *total, const cJSON *json);

#endif
