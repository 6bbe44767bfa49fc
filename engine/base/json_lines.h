/* json_lines.h: reads a JSON Lines file of any size, plain or gzipped, a line at a time. */
#ifndef BASE_JSON_LINES_H
#define BASE_JSON_LINES_H
#include "engine/base/json.h"

enum { JSON_LINES_MAX_LINE_BYTES = 64 << 20 };

/* `json` is borrowed during the call. Lines count from 1, blank ones included. */
typedef bool JsonLineVisitor(void *user, const cJSON *json, size_t line, Error *err);

/* Visits each line that is not blank, and stops at the first failure. A line's error, the visitor's
 * too, comes back as "PATH, line N: cause". Accepts a byte-order mark, CRLF and no final newline.
 * Beats the pulse as it reads. */
bool json_lines_read(const char *path, JsonLineVisitor *visit, void *user, Error *err);

#endif
