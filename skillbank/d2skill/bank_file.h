/* bank_file.h: skills and banks as JSON, in files and between ranks. The layout is that of
 * D2Skill's own code plus `version` and `next_id`; docs/skill-bank.md describes it. */
#ifndef SKILLBANK_D2SKILL_BANK_FILE_H
#define SKILLBANK_D2SKILL_BANK_FILE_H
#include "engine/base/json.h"
#include "skillbank/d2skill/bank.h"

#define KEY_MEMBER "retrieval_obs"
/* Takes its place in a skill with a topic. */
#define TOPIC_MEMBER "retrieval_topic"

/* Adds the members to `json`. */
void origin_to_json(cJSON *json, const SkillOrigin *origin);
/* Adds the members to `object`; no id if the skill has none yet. */
void skill_to_json(cJSON *object, const Skill *skill, const char *key);
/* Reads all but the id. On success the caller owns *skill, and *key is borrowed from `object`. */
bool skill_from_json(Skill *skill, const char **key, const cJSON *object, Error *err);

/* Rewrites such a bank in place, for bank_from_json to check. Leaves any other JSON alone. */
bool bank_import(cJSON *json, Error *err);

enum { BANK_FILE_VERSION = 1 };

extern const char *const POOL_MEMBERS[N_POOLS];

/* For the caller to delete. */
cJSON *bank_to_json(const Bank *bank);
/* What has changed in that since the last call, as json_changes.h has it. Likewise to delete. */
cJSON *bank_take_changes(Bank *bank);
/* Replaces the bank, or on failure leaves it as it was. */
bool bank_from_json(Bank *bank, const cJSON *json, Error *err);

#endif
