/* bank_file.h: a bank as JSON, in the layout of D2Skill's own code plus `version` and `next_id`.
 * docs/skill-bank.md describes it. */
#ifndef SKILLBANK_D2SKILL_BANK_FILE_H
#define SKILLBANK_D2SKILL_BANK_FILE_H
#include "engine/base/json.h"
#include "skillbank/d2skill/bank.h"
#include "skillbank/d2skill/skill_json.h"

enum { BANK_FILE_VERSION = 1 };

extern const char *const POOL_MEMBERS[N_POOLS];

/* For the caller to delete. */
cJSON *bank_to_json(const Bank *bank);
/* Both replace the bank, or on failure leave it as it was. A file may also be one that bank_import
 * knows, and the key in the variable `key_env` is hidden in it. */
bool bank_from_json(Bank *bank, const cJSON *json, Error *err);
bool bank_read(Bank *bank, const char *path, const char *key_env, Error *err);

#endif
