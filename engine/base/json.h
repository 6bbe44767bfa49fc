/* json.h: reading and writing JSON and JSON Lines through cJSON, with errors that say where. The
 * caller frees trees with cJSON_Delete and strings with free. */
#ifndef BASE_JSON_H
#define BASE_JSON_H
#include <cjson/cJSON.h>

#include "engine/base/text.h"

enum { JSON_MAX_FILE_BYTES = 256 << 20 };

/* For a local that owns a tree; see AUTO. */
#define AUTO_JSON AUTO(json_delete_local)
static inline void json_delete_local(cJSON **local) { cJSON_Delete(*local); }

/* Accepts a byte-order mark. Refuses text that is not UTF-8, and \u0000, at which cJSON would cut
 * a string short. On failure *out is NULL. */
bool json_parse(cJSON **out, const char *bytes, size_t n_bytes, Error *err);
bool json_read(cJSON **out, const char *path, Error *err);
bool json_read_within(cJSON **out, const char *path, size_t max_bytes, Error *err);
bool json_read_in(cJSON **out, const char *folder, const char *name, Error *err);
/* Reads a JSON file that a folder need not have; *out is NULL if it does not. */
bool json_read_optional(cJSON **out, const char *folder, const char *name, Error *err);

/* cJSON reads 1 and 1.0 alike and rounds long integers, but a chat template prints them as Python
 * does. This gives each number in `json` its literal in `source`, the text it was parsed from. It
 * returns the `source` for the next value in that text. */
const char *json_keep_number_literals(cJSON *json, const char *source);
/* Makes those numbers print as their literals. They are then no longer numbers to a reader. */
void json_fix_number_literals(cJSON *json);

/* Numbers read back exactly, those that are not finite become null, and the text is valid UTF-8. */
char *json_print(const cJSON *json, bool indented);
void json_add_line(Text *lines, const cJSON *json);
bool json_write(const char *path, const cJSON *json, Error *err);
bool json_write_in(const char *folder, const char *name, const cJSON *json, Error *err);

/* A member, or NULL if it is missing or null, or if `object` is not an object. */
const cJSON *json_get(const cJSON *object, const char *key);
/* A member's value, or `fallback` if it is missing or has another type. */
const char *json_string(const cJSON *object, const char *key, const char *fallback);
double json_number(const cJSON *object, const char *key, double fallback);
bool json_bool(const cJSON *object, const char *key, bool fallback);
/* Whether `json` is a whole number in [min, max]. */
bool json_is_integer(const cJSON *json, double min, double max);

cJSON *json_from_strings(const Strings *strings);
/* Appends an empty object to the array, and returns it. */
cJSON *json_add_object(cJSON *array);
/* Takes `value`, in place of any member of that name. */
void json_set(cJSON *object, const char *key, cJSON *value);
/* If `from` has it. */
void json_copy_member(cJSON *to, const char *to_key, const cJSON *from, const char *from_key);

/* The line, from 1, of an object's `member` somewhere in `root`, which was parsed from `bytes`. */
size_t json_source_line(const char *bytes, size_t n_bytes, const cJSON *root, const cJSON *member);

/* JSON Lines */

enum { JSON_LINES_MAX_LINE_BYTES = 64 << 20 };

/* `json` is borrowed during the call. Lines count from 1, blank ones included. */
typedef bool JsonLineVisitor(void *user, const cJSON *json, size_t line, Error *err);

/* Visits each line that is not blank, and stops at the first failure. A line's error, the visitor's
 * too, comes back as "PATH, line N: cause". Accepts a byte-order mark, CRLF and no final newline.
 * The file may be of any size, and gzipped. */
bool json_lines_read(const char *path, JsonLineVisitor *visit, void *user, Error *err);
/* The same for text in memory, with no limit on a line. Errors give `name` for the path. */
bool json_lines_parse(const Text *text, const char *name, JsonLineVisitor *visit, void *user,
                      Error *err);

typedef struct {
    const char *name, *unit; /* for errors: the path, and what a line is called */
    JsonLineVisitor *visit;
    void *user;
    bool keeps_literals; /* of numbers */
} JsonLines;

/* As json_lines_read. The second closes the descriptor. */
bool json_lines_read_file(const JsonLines *lines, Error *err);
bool json_lines_read_descriptor(const JsonLines *lines, int descriptor, Error *err);

#endif
