/* json_source.h: what cJSON does not tell of JSON's text: why it is bad, and where things are. */
#ifndef BASE_JSON_SOURCE_H
#define BASE_JSON_SOURCE_H
#include "engine/base/json.h"

/* Refuses what cJSON would misread: other encodings than UTF-8, and \u escapes that it takes for
 * the end of a string. */
bool json_source_check(const char *bytes, size_t n_bytes, Error *err);
/* Describes why cJSON gave up at `offset`, and returns false. */
bool json_source_explain(const char *bytes, size_t n_bytes, size_t offset, Error *err);
/* Writes "`cause` at line L, column C", without the line if there is only one; returns false. */
bool json_source_error(const char *bytes, size_t n_bytes, size_t offset, const char *cause,
                       Error *err);

/* The line, from 1, of an object's `member` somewhere in `root`, which was parsed from `bytes`. */
size_t json_source_line(const char *bytes, size_t n_bytes, const cJSON *root, const cJSON *member);

#endif
