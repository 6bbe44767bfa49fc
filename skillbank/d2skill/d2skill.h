/* d2skill.h: D2Skill (arXiv 2603.28716) as a Memory. docs/skill-bank.md gives the method. */
#ifndef SKILLBANK_D2SKILL_D2SKILL_H
#define SKILLBANK_D2SKILL_D2SKILL_H
#include "engine/base/settings.h"
#include "engine/rollout/memory.h"
#include "skillbank/reflectors/reflector.h"

/* Checks that groups split into their arms, and that skills.init is a bank. */
bool d2skill_check(const Settings *settings, Error *err);

/* Starts from skills.init. Borrows `settings` and `client`, and takes over `reflector` even on
 * failure, when *out is NULL. */
bool d2skill_create(Memory **out, const Settings *settings, ModelClient *client,
                    Reflector *reflector, Error *err);

/* Of the pools that skills.pools leaves out. */
void d2skill_empty_unused_pools(Bank *bank, const Settings *settings);

#endif
