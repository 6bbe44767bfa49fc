/* skill_json.h: a skill as a JSON object, in a bank file and between ranks. */
#ifndef SKILLBANK_D2SKILL_SKILL_JSON_H
#define SKILLBANK_D2SKILL_SKILL_JSON_H
#include "engine/base/json.h"
#include "skillbank/d2skill/skill.h"

#define KEY_MEMBER "retrieval_obs"
/* Takes its place in a skill with a topic. */
#define TOPIC_MEMBER "retrieval_topic"

/* Adds the members to `object`; no id if the skill has none yet. */
void skill_to_json(cJSON *object, const Skill *skill, const char *key);
/* Reads all but the id. On success the caller owns *skill, and *key is borrowed from `object`. */
bool skill_from_json(Skill *skill, const char **key, const cJSON *object, Error *err);

#endif
