/* d2skill.h: D2Skill (arXiv 2603.28716) as a Memory. docs/skill-bank.md gives the method. */
#ifndef SKILLBANK_D2SKILL_D2SKILL_H
#define SKILLBANK_D2SKILL_D2SKILL_H
#include "engine/rollout/memory.h"
#include "skillbank/methods.h"
#include "skillbank/reflectors/reflector.h"

/* Checks that groups split into their arms, and that skills.init is a bank. */
bool d2skill_check(const MethodOptions *method, const RunInfo *run, Error *err);

/* Starts from skills.init. Borrows `method`, `run` and `client`, and takes over `reflector` even on
 * failure, when *out is NULL. */
bool d2skill_create(Memory **out, const MethodOptions *method, const RunInfo *run,
                    ModelClient *client, Reflector *reflector, Error *err);

/* Of the pools that skills.pools leaves out. */
void d2skill_empty_unused_pools(Bank *bank, const SkillOptions *options);

#endif
