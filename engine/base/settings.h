/* settings.h: a run's configuration, from defaults, a JSON file and key=value overrides.
 * settings_table.h lists the keys. */
#ifndef BASE_SETTINGS_H
#define BASE_SETTINGS_H
#include "engine/base/json.h"

/* Owns its strings, none of which is NULL. */
typedef struct {
#define INTEGER(field, ...) int field;
#define NUMBER(field, ...) double field;
#define FLAG(field, ...) bool field;
#define STRING(field, ...) char *field;
#define LIST(field, ...) Strings field;
#define CHOICE STRING
#define PATH STRING
#define MODEL STRING
#include "engine/base/settings_table.h"
#undef INTEGER
#undef NUMBER
#undef FLAG
#undef STRING
#undef LIST
#undef CHOICE
#undef PATH
#undef MODEL
} Settings;

/* Sets every default. */
void settings_init(Settings *settings);
void settings_free(Settings *settings);

/* Fails on a config that a later twinroll wrote. That stands for the rest of its run folder too. */
bool settings_check_version(const cJSON *json, Error *err);

/* Keys are nested or dotted. A later version, an unknown key, a repeated one or a bad value is an
 * error. Relative paths start from the working folder, and "~/" from the home. */
bool settings_apply(Settings *settings, const cJSON *json, Error *err);
bool settings_read(Settings *settings, const char *path, Error *err);
/* Also sets *json to the file's, for the caller to free even on failure: a pipe is read once. */
bool settings_read_json(Settings *settings, cJSON **json, const char *path, Error *err);
/* Applies "key=value". Text needs no quotes; any other value is JSON. */
bool settings_override(Settings *settings, const char *assignment, Error *err);

/* For a run folder that was at `from` and is at `to`: paths that are gone follow the folder above
 * it that was moved. run.dir is left to the caller. */
void settings_rebase(Settings *settings, const char *from, const char *to);

/* The keys whose values differ, for the caller to free. */
Strings settings_differences(const Settings *a, const Settings *b);

/* Every setting and the program's version, as settings_apply reads them. */
cJSON *settings_to_json(const Settings *settings);
/* Every key, default, range and meaning as a Markdown table, for the caller to free. */
char *settings_describe(void);

#endif
