/* memory_file.h: reads a stored bank or tips, and their members, with errors that name them. A
 * member that is null counts as missing. */
#ifndef SKILLBANK_MEMORY_FILE_H
#define SKILLBANK_MEMORY_FILE_H
#include "engine/base/json.h"

/* Far beyond any run, and small enough that a pool's sum cannot overflow. Counts of use stop here,
 * so that what is saved can be read again. */
#define MAX_STORED_COUNT 1e12

/* `path` is JSON, a step's changes in a run, or Agent Skills. Hides the key in the variable
 * `key_env`. The caller deletes *out, which is NULL on failure. */
bool memory_file_read(cJSON **out, const char *path, const char *key_env, Error *err);

bool member_require(const cJSON *object, const char *name, Error *err);

/* These fail if it is missing, and the second also if it is blank. *text is borrowed. */
bool member_read_text(const char **text, const cJSON *object, const char *name, Error *err);
bool member_read_words(const char **text, const cJSON *object, const char *name, Error *err);

/* These leave the value alone if it is missing. */
bool member_read_count(int64_t *count, const cJSON *object, const char *name, Error *err);
bool member_read_number(double *number, const cJSON *object, const char *name, Error *err);

#endif
