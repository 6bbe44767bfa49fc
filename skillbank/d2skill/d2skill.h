/* d2skill.h: D2Skill (arXiv 2603.28716) as a Memory, and its options. docs/skill-bank.md gives the
 * method. */
#ifndef SKILLBANK_D2SKILL_D2SKILL_H
#define SKILLBANK_D2SKILL_D2SKILL_H
#include "skillbank/reflectors/reflector.h"

typedef enum { POOLS_BOTH, POOLS_TASK, POOLS_STEP } PoolChoice;
extern const char *const POOL_CHOICE_NAMES[];
typedef enum { UTILITY_ON, UTILITY_NOT_IN_RETRIEVAL, UTILITY_OFF } UtilityUse;

typedef struct {
    PoolChoice pools;
    bool baseline;
    UtilityUse utility;
    double min_similarity;
    int candidates, top_k;
    double similarity_weight, ucb, beta, intrinsic;
    int reflect_groups;
    double reflect_below;
    int prune_every, capacity, protect_steps;
    ReflectorOptions reflector;
} SkillOptions;

extern const ConfigRow SKILL_ROWS[];
/* Also for method=hybrid, which adds EMPO²'s off-policy steps and its mask. */
extern const struct MemoryKind D2SKILL_MEMORY;

#endif
