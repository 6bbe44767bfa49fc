/* bank_import.h: the banks that D2Skill's and SkillRL's own code write, turned into our layout.
 * docs/skill-bank.md says what becomes of each member. */
#ifndef SKILLBANK_D2SKILL_BANK_IMPORT_H
#define SKILLBANK_D2SKILL_BANK_IMPORT_H
#include "engine/base/json.h"

/* Rewrites such a bank in place, for bank_from_json to check. Leaves any other JSON alone. */
bool bank_import(cJSON *json, Error *err);

#endif
