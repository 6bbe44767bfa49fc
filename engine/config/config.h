/* config.h: fills modules' structs of options from defaults, a JSON file and key=value overrides.
 *
 * A module declares a struct of options, and a table with a row for each key. That row alone gives
 * the default, the validation, the help, and what a change means for a run. Tables nest as their
 * structs do, and tools/twinroll/shared/settings.c has the root. */
#ifndef CONFIG_CONFIG_H
#define CONFIG_CONFIG_H
#include <stddef.h>

#include "engine/base/json.h"

typedef enum {
    CONFIG_INTEGER,
    CONFIG_NUMBER,
    CONFIG_FLAG,
    CONFIG_CHOICE, /* an enum, which indexes `names` */
    CONFIG_STRING,
    CONFIG_PATH,  /* made absolute */
    CONFIG_MODEL, /* likewise if it names a folder; otherwise it is a hub name */
    CONFIG_LIST,
    CONFIG_NESTED,
} ConfigKind;

/* A key's traits. */
enum {
    KEY_FIXED = 1,      /* once a run has steps, as it decides its models, tasks or prompts */
    KEY_TRAINING = 2,   /* so a change is refused when no step is left to train */
    KEY_VALIDATION = 4, /* so validations are not compared across a change */
    KEY_PER_RANK = 8,   /* ranks may differ in it */
};

enum { CONFIG_MAX_KEY_BYTES = 64 };

/* A table ends with {0}. A key has at most one dot. */
typedef struct ConfigRow {
    const char *key, *help;
    ConfigKind kind;
    size_t offset;
    unsigned traits;
    double number, min, max;  /* the default of all but the text kinds, and its range */
    const char *text;         /* the default of those */
    const char *const *names; /* NULL-terminated */
    const struct ConfigRow *rows;
} ConfigRow;

/* A table's file first defines ROWS_OF as its struct. A field of another type does not compile. */
#define CONFIG_ROW(kind_, type, field, key_, traits_, help_, ...)                                  \
    {                                                                                              \
        .key = (key_), .help = (help_), .kind = (kind_), .traits = (traits_),                      \
        .offset = _Generic(((ROWS_OF *)0)->field, type /* NOLINT(bugprone-macro-parentheses) */    \
                           : offsetof(ROWS_OF, field)),                                            \
        __VA_ARGS__                                                                                \
    }
#define INTEGER_ROW(field, key, value, low, high, traits, help)                                    \
    CONFIG_ROW(CONFIG_INTEGER, int, field, key, traits, help, .number = (value), .min = (low),     \
               .max = (high))
#define NUMBER_ROW(field, key, value, low, high, traits, help)                                     \
    CONFIG_ROW(CONFIG_NUMBER, double, field, key, traits, help, .number = (value), .min = (low),   \
               .max = (high))
#define FLAG_ROW(field, key, value, traits, help)                                                  \
    CONFIG_ROW(CONFIG_FLAG, bool, field, key, traits, help, .number = (value))
#define CHOICE_ROW(field, key, value, names_, traits, help)                                        \
    CONFIG_ROW(CONFIG_CHOICE, unsigned, field, key, traits, help, .number = (value),               \
               .names = (names_))
#define STRING_ROW(field, key, value, traits, help)                                                \
    CONFIG_ROW(CONFIG_STRING, char *, field, key, traits, help, .text = (value))
#define PATH_ROW(field, key, value, traits, help)                                                  \
    CONFIG_ROW(CONFIG_PATH, char *, field, key, traits, help, .text = (value))
#define MODEL_ROW(field, key, value, traits, help)                                                 \
    CONFIG_ROW(CONFIG_MODEL, char *, field, key, traits, help, .text = (value))
#define LIST_ROW(field, key, traits, help)                                                         \
    CONFIG_ROW(CONFIG_LIST, Strings, field, key, traits, help, .text = NULL)
#define NESTED_ROWS(field, table)                                                                  \
    { .key = "", .kind = CONFIG_NESTED, .offset = offsetof(ROWS_OF, field), .rows = (table) }

/* A view of a struct of options, through its table. The struct owns its strings, none of which is
 * NULL. */
typedef struct {
    const ConfigRow *rows;
    void *options;
    size_t n_bytes;
} Config;

#define CONFIG_OF(rows, options) ((Config){(rows), (void *)(options), sizeof *(options)})

/* Sets every default. */
void config_init(Config config);
void config_free(Config config);
/* These allocate a struct like that of `config`, for config_destroy, which accepts all zeros. */
Config config_create_defaults(Config config);
Config config_create_copy(Config config);
void config_destroy(Config config);

/* Fails on a config that a later twinroll wrote. That stands for the rest of its run folder too. */
bool config_check_version(const cJSON *json, Error *err);

/* Keys are nested or dotted. A later version, an unknown key, a repeated one or a bad value is an
 * error. Relative paths start from the working folder, and "~/" from the home. */
bool config_apply(Config config, const cJSON *json, Error *err);
bool config_read(Config config, const char *path, Error *err);
/* Also sets *json to the file's, for the caller to free even on failure: a pipe is read once. */
bool config_read_json(Config config, cJSON **json, const char *path, Error *err);
/* Applies "key=value". Text needs no quotes; any other value is JSON. */
bool config_override(Config config, const char *assignment, Error *err);

typedef struct {
    const ConfigRow *row;
    void *value;
} ConfigField;

typedef VEC(ConfigField) ConfigFields;

/* Every key, section by section, for the caller to free. */
ConfigFields config_fields(Config config);
/* 0 for an unknown key. */
unsigned config_traits(Config config, const char *key);
/* The value of a key that holds a text or a choice, borrowed. */
const char *config_text(Config config, const char *key);
/* The index of a choice, or -1. Accepts a NULL `name`. */
int config_find_name(const char *const *names, const char *name);
/* Stores a copy of `text` as it is, which may be the key's own value. */
void config_set_text(Config config, const char *key, const char *text);
void config_set_number(Config config, const char *key, double number);

/* The keys whose values differ, for the caller to free. */
Strings config_differences(Config a, Config b);
/* Every key and the program's version, as config_apply reads them. */
cJSON *config_to_json(Config config);
/* Every key, dotted, in one flat object. */
cJSON *config_to_flat_json(Config config);
/* Every key, default, range and meaning as a Markdown table, for the caller to free. */
char *config_describe(Config config);

#endif
