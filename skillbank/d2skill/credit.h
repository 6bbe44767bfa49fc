/* credit.h: hands a group's credits, which the engine has computed, to the skills it retrieved. */
#ifndef SKILLBANK_D2SKILL_CREDIT_H
#define SKILLBANK_D2SKILL_CREDIT_H
#include "engine/rollout/episode.h"
#include "skillbank/d2skill/bank.h"
#include "skillbank/d2skill/options.h"

/* The group's utility updates in order, as a new array of {skill_id, credit}: the group's credit
 * for each task skill, then each skill rollout's for each of its step skills. With no baseline
 * arm, a credit is success itself. There are none if errors left an arm empty, or with
 * skills.utility=off. */
cJSON *credit_review(const Group *group, const SkillOptions *options);

/* Makes those updates, and adds their number to *n_credited. Fails on an unknown skill. */
bool credit_apply(Bank *bank, size_t *n_credited, const cJSON *credits, double beta, int step,
                  Error *err);

#endif
