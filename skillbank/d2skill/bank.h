/* bank.h: D2Skill's two pools of skills, and the ids that they share. */
#ifndef SKILLBANK_D2SKILL_BANK_H
#define SKILLBANK_D2SKILL_BANK_H
#include "skillbank/d2skill/pool.h"

typedef enum { POOL_TASK, POOL_STEP, N_POOLS } PoolKind;

/* All zeros is empty. */
typedef struct {
    SkillPool pools[N_POOLS];
    int64_t last_id; /* no id with a number up to this is given out again */
} Bank;

/* "task" or "step". */
const char *pool_name(PoolKind kind);

size_t bank_count_skills(const Bank *bank);
/* As pool_find, and sets *kind to its pool. */
const Skill *bank_find(PoolKind *kind, const Bank *bank, const char *id);
/* Adds the skill under the next id, and takes over its strings. Returns false, having added
 * nothing, if it is a duplicate in that pool. */
bool bank_add(Bank *bank, PoolKind kind, Skill skill, const char *key);
/* For a run that starts from another's bank: dates all skills to step 0, and drops their origins,
 * which name the other run's episodes. */
void bank_adopt(Bank *bank);
/* Leaves the bank empty. */
void bank_free(Bank *bank);

#endif
