/* tips_file.h: EMPO²'s buffers as JSON. docs/tips.md describes it. */
#ifndef SKILLBANK_EMPO2_TIPS_FILE_H
#define SKILLBANK_EMPO2_TIPS_FILE_H
#include "engine/base/json.h"
#include "skillbank/empo2/buffers.h"

enum { TIPS_FILE_VERSION = 1 };
/* Only a file of tips has it. */
#define TIPS_MEMBER "tip_buffers"

/* Adds its members to `object`. */
void tip_to_json(cJSON *object, const Tip *tip);
/* For the caller to delete. */
cJSON *buffers_to_json(const Buffers *buffers);
/* Replaces the buffers, or on failure leaves them as they were. */
bool buffers_from_json(Buffers *buffers, const cJSON *json, Error *err);

#endif
