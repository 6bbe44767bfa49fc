#include "engine/base/settings.h"

#include <ctype.h>
#include <math.h>

#include "engine/base/files.h"
#include "engine/base/json_source.h"

typedef enum {
    KIND_INTEGER,
    KIND_NUMBER,
    KIND_FLAG,
    KIND_CHOICE,
    KIND_STRING,
    KIND_PATH,
    KIND_MODEL,
    KIND_LIST
} Kind;

typedef struct {
    Kind kind;
    size_t offset;
    const char *key, *help;
    const char *text, *choices; /* the default of a text kind; "a|b" */
    double number, min, max;
} Row;

#define ROW(kind_, field, key_, help_, ...)                                                        \
    {.kind = (kind_),                                                                              \
     .offset = offsetof(Settings, field),                                                          \
     .key = (key_),                                                                                \
     .help = (help_),                                                                              \
     __VA_ARGS__},
#define INTEGER(field, key, value, low, high, help)                                                \
    ROW(KIND_INTEGER, field, key, help, .number = (value), .min = (low), .max = (high))
#define NUMBER(field, key, value, low, high, help)                                                 \
    ROW(KIND_NUMBER, field, key, help, .number = (value), .min = (low), .max = (high))
#define FLAG(field, key, value, help) ROW(KIND_FLAG, field, key, help, .number = (value))
#define CHOICE(field, key, value, list, help)                                                      \
    ROW(KIND_CHOICE, field, key, help, .text = (value), .choices = (list))
#define STRING(field, key, value, help) ROW(KIND_STRING, field, key, help, .text = (value))
#define PATH(field, key, value, help) ROW(KIND_PATH, field, key, help, .text = (value))
#define MODEL(field, key, value, help) ROW(KIND_MODEL, field, key, help, .text = (value))
#define LIST(field, key, help) ROW(KIND_LIST, field, key, help, .text = NULL)
static const Row ROWS[] = {
#include "engine/base/settings_table.h"
};
enum { N_ROWS = COUNT_OF(ROWS), MAX_KEY_BYTES = 64, MAX_FILE_BYTES = 1 << 20 };

static void *field_of(const Settings *settings, const Row *row) {
    return (char *)settings + row->offset;
}

static size_t edit_distance(const char *typed, const char *key) {
    size_t length = strlen(key), costs[MAX_KEY_BYTES + 1];
    for (size_t j = 0; j <= MAX_KEY_BYTES; j++) costs[j] = j;
    for (size_t i = 0; typed[i] && i < MAX_KEY_BYTES; i++) {
        size_t diagonal = costs[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replace = diagonal + (typed[i] != key[j - 1]);
            diagonal = costs[j];
            costs[j] = MIN(replace, MIN(costs[j], costs[j - 1]) + 1);
        }
    }
    return costs[length];
}

static const Row *find_row(const char *key) {
    for (const Row *row = ROWS; row < ROWS + N_ROWS; row++)
        if (text_equal(key, row->key)) return row;
    return NULL;
}

static bool unknown_key(const char *key, Error *err) {
    const Row *nearest = ROWS;
    size_t least = SIZE_MAX;
    for (const Row *row = ROWS; row < ROWS + N_ROWS; row++) {
        /* A key given without its section is one slip away. */
        const char *dot = strchr(row->key, '.');
        size_t distance = edit_distance(key, row->key);
        if (dot) distance = MIN(distance, edit_distance(key, dot + 1) + 1);
        if (distance < least) least = distance, nearest = row;
    }
    return error_set(err, "unknown key \"%.100s\"; the nearest is \"%s\"", key, nearest->key);
}

static bool is_choice(const char *value, const char *choices) {
    for (const char *at = choices;; at++) {
        size_t length = strcspn(at, "|");
        if (strlen(value) == length && memcmp(at, value, length) == 0) return true;
        at += length;
        if (!*at) return false;
    }
}

/* A choice may offer true and false, which are written as in JSON. NULL for any other type. */
static const char *text_of(const cJSON *value) {
    if (cJSON_IsBool(value)) return cJSON_IsTrue(value) ? "true" : "false";
    return cJSON_GetStringValue(value);
}

static bool is_allowed(const Row *row, const cJSON *value) {
    switch (row->kind) {
    case KIND_INTEGER:
        return json_is_integer(value, row->min, row->max);
    case KIND_NUMBER:
        return cJSON_IsNumber(value) && value->valuedouble >= row->min &&
               value->valuedouble <= row->max;
    case KIND_FLAG:
        return cJSON_IsBool(value);
    case KIND_CHOICE:
        return text_of(value) && is_choice(text_of(value), row->choices);
    case KIND_LIST:
        for (const cJSON *item = value->child; item; item = item->next)
            if (!cJSON_IsString(item)) return false;
        return cJSON_IsArray(value);
    default:
        return cJSON_IsString(value);
    }
}

static char *describe_allowed(const Row *row) {
    switch (row->kind) {
    case KIND_INTEGER:
        return text_format("a whole number from %.0f to %.0f", row->min, row->max);
    case KIND_NUMBER:
        return text_format("a number from %g to %g", row->min, row->max);
    case KIND_FLAG:
        return alloc_string("true or false");
    case KIND_CHOICE: {
        Text text = {0};
        text_add(&text, "one of ");
        for (const char *at = row->choices; *at; at++)
            *at == '|' ? text_add(&text, ", ") : text_add_bytes(&text, at, 1);
        return text_take(&text);
    }
    case KIND_LIST:
        return alloc_string("a list of strings");
    case KIND_PATH:
        return alloc_string("a path");
    default:
        return alloc_string("a string");
    }
}

static void set_text(Settings *settings, const Row *row, const char *text) {
    char *path = path_expand_home(text);
    bool is_path =
        (row->kind == KIND_PATH && *path) || (row->kind == KIND_MODEL && path_exists(path));
    char **field = field_of(settings, row);
    free(*field);
    *field = is_path ? path_absolute(path) : alloc_string(text);
    free(path);
}

static void set_number(Settings *settings, const Row *row, double number) {
    void *field = field_of(settings, row);
    if (row->kind == KIND_INTEGER) *(int *)field = (int)number;
    if (row->kind == KIND_NUMBER) *(double *)field = number;
    if (row->kind == KIND_FLAG) *(bool *)field = number != 0;
}

static bool set_value(Settings *settings, const Row *row, const cJSON *value, Error *err) {
    if (!is_allowed(row, value)) {
        char *allowed = describe_allowed(row), *given = json_print(value, false);
        error_set(err, "%s must be %s, not %.100s", row->key, allowed, given);
        free(allowed);
        free(given);
        return false;
    }
    if (row->kind == KIND_LIST) {
        Strings *list = field_of(settings, row);
        strings_free(list);
        for (const cJSON *item = value->child; item; item = item->next)
            strings_add(list, item->valuestring);
    } else if (row->text) {
        set_text(settings, row, text_of(value));
    } else {
        set_number(settings, row, cJSON_IsTrue(value) ? 1 : value->valuedouble);
    }
    return true;
}

void settings_init(Settings *settings) {
    *settings = (Settings){0};
    for (const Row *row = ROWS; row < ROWS + N_ROWS; row++)
        row->text ? set_text(settings, row, row->text) : set_number(settings, row, row->number);
}

void settings_free(Settings *settings) {
    for (const Row *row = ROWS; row < ROWS + N_ROWS; row++) {
        if (row->text) free(*(char **)field_of(settings, row));
        if (row->kind == KIND_LIST) strings_free(field_of(settings, row));
    }
    *settings = (Settings){0};
}

static bool is_section(const char *key) {
    for (const Row *row = ROWS; row < ROWS + N_ROWS; row++)
        if (text_starts_with(row->key, key) && row->key[strlen(key)] == '.') return true;
    return false;
}

typedef struct {
    Settings *settings;
    bool seen[N_ROWS];
    const cJSON *member; /* the last that was looked at */
} Reader;

static bool apply_key(Reader *reader, const char *key, const cJSON *value, Error *err) {
    reader->member = value;
    const Row *row = find_row(key);
    if (!row && !strchr(key, '.') && cJSON_IsObject(value) && (value->child || is_section(key))) {
        bool ok = true;
        for (const cJSON *member = value->child; ok && member; member = member->next) {
            char *dotted = text_format("%s.%s", key, member->string);
            ok = apply_key(reader, dotted, member, err);
            free(dotted);
        }
        return ok;
    }
    if (!row && is_section(key)) return error_set(err, "%s must be an object of settings", key);
    if (!row) return unknown_key(key, err);
    if (reader->seen[row - ROWS]) return error_set(err, "%s is given twice", key);
    reader->seen[row - ROWS] = true;
    return set_value(reader->settings, row, value, err);
}

bool settings_check_version(const cJSON *json, Error *err) {
    const char *version = json_string(json, "version", "");
    return !isdigit((unsigned char)*version) || strverscmp(version, TWINROLL_VERSION) <= 0 ||
           error_set(err,
                     "its \"version\" says that twinroll %.20s wrote it, and this is "
                     "twinroll " TWINROLL_VERSION ": use that version or a later one",
                     version);
}

static bool apply_all(Reader *reader, const cJSON *json, Error *err) {
    if (!cJSON_IsObject(json)) return error_set(err, "a config must be a JSON object");
    if (!settings_check_version(json, err)) return false;
    for (const cJSON *member = json->child; member; member = member->next)
        if (!text_equal(member->string, "version") &&
            !apply_key(reader, member->string, member, err))
            return false;
    return true;
}

bool settings_apply(Settings *settings, const cJSON *json, Error *err) {
    return apply_all(&(Reader){.settings = settings}, json, err);
}

static bool apply_text(Settings *settings, cJSON **json, const Text *text, const char *path,
                       Error *err) {
    Reader reader = {.settings = settings};
    bool ok = json_parse(json, text->items, text->n, err) && apply_all(&reader, *json, err);
    if (!ok && reader.member)
        error_prepend(err, "%s, line %zu", path,
                      json_source_line(text->items, text->n, *json, reader.member));
    else if (!ok)
        error_prepend(err, "%s", path);
    return ok;
}

bool settings_read_json(Settings *settings, cJSON **json, const char *path, Error *err) {
    Text text = {0};
    bool ok =
        file_read(&text, path, MAX_FILE_BYTES, err) && apply_text(settings, json, &text, path, err);
    VEC_FREE(&text);
    return ok;
}

bool settings_read(Settings *settings, const char *path, Error *err) {
    cJSON *json = NULL;
    bool ok = settings_read_json(settings, &json, path, err);
    cJSON_Delete(json);
    return ok;
}

bool settings_override(Settings *settings, const char *assignment, Error *err) {
    const char *equals = strchr(assignment, '=');
    if (!equals) return error_set(err, "expected key=value, not \"%s\"", assignment);
    char *key = text_format("%.*s", (int)(equals - assignment), assignment);
    const Row *row = find_row(key);
    if (!row) unknown_key(key, err);
    free(key);
    if (!row) return false;

    const char *given = equals + 1;
    cJSON *value = NULL;
    if (row->text || !json_parse(&value, given, strlen(given), err))
        value = cJSON_CreateString(given);
    bool ok = set_value(settings, row, value, err);
    cJSON_Delete(value);
    return ok;
}

static size_t trim_slashes(const char *path, size_t n_bytes) {
    while (n_bytes && path[n_bytes - 1] == '/') n_bytes--;
    return n_bytes;
}

/* Cuts off the last names, as far as both paths share them. */
static void cut_shared_names(char *a, char *b) {
    for (size_t n_a = strlen(a), n_b = strlen(b);;) {
        a[trim_slashes(a, n_a)] = b[trim_slashes(b, n_b)] = '\0';
        const char *name_a = strrchr(a, '/'), *name_b = strrchr(b, '/');
        if (!name_a || !name_b || name_a == a || name_b == b || !text_equal(name_a, name_b)) return;
        n_a = (size_t)(name_a - a), n_b = (size_t)(name_b - b);
    }
}

void settings_rebase(Settings *settings, const char *from, const char *to) {
    char *old = path_absolute(from), *new = path_absolute(to);
    cut_shared_names(old, new);
    size_t n_old = strlen(old);
    bool has_left = !path_exists(old) || !path_exists(settings->env_workdir);
    for (const Row *row = ROWS; row < ROWS + N_ROWS; row++) {
        if (row->kind != KIND_PATH && row->kind != KIND_MODEL) continue;
        char **path = field_of(settings, row);
        if (path == &settings->run_dir || !**path || !text_starts_with(*path, old) ||
            ((*path)[n_old] && (*path)[n_old] != '/') || path_exists(*path))
            continue;
        char *moved = text_format("%s%s", new, *path + n_old);
        if (has_left || path_exists(moved)) set_text(settings, row, moved);
        free(moved);
    }
    free(new);
    free(old);
}

static cJSON *value_to_json(const Settings *settings, const Row *row) {
    const void *field = field_of(settings, row);
    switch (row->kind) {
    case KIND_INTEGER:
        return cJSON_CreateNumber(*(const int *)field);
    case KIND_NUMBER:
        return cJSON_CreateNumber(*(const double *)field);
    case KIND_FLAG:
        return cJSON_CreateBool(*(const bool *)field);
    case KIND_LIST:
        return json_from_strings(field);
    default: {
        const char *text = *(char *const *)field;
        bool is_flag = row->kind == KIND_CHOICE && is_choice(text, "true|false");
        return is_flag ? cJSON_CreateBool(text_equal(text, "true")) : cJSON_CreateString(text);
    }
    }
}

Strings settings_differences(const Settings *a, const Settings *b) {
    Strings keys = {0};
    for (const Row *row = ROWS; row < ROWS + N_ROWS; row++) {
        cJSON *of_a = value_to_json(a, row), *of_b = value_to_json(b, row);
        if (!cJSON_Compare(of_a, of_b, true)) strings_add(&keys, row->key);
        cJSON_Delete(of_a);
        cJSON_Delete(of_b);
    }
    return keys;
}

cJSON *settings_to_json(const Settings *settings) {
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "version", TWINROLL_VERSION);
    for (const Row *row = ROWS; row < ROWS + N_ROWS; row++) {
        const char *dot = strchr(row->key, '.');
        cJSON *section = json;
        if (dot) {
            char *name = text_format("%.*s", (int)(dot - row->key), row->key);
            section = cJSON_GetObjectItemCaseSensitive(json, name);
            if (!section) section = cJSON_AddObjectToObject(json, name);
            free(name);
        }
        cJSON_AddItemToObject(section, dot ? dot + 1 : row->key, value_to_json(settings, row));
    }
    return json;
}

char *settings_describe(void) {
    Settings defaults;
    settings_init(&defaults);
    Text text = {0};
    text_add(&text, "| Key | Default | Allowed | Meaning |\n|---|---|---|---|\n");
    for (const Row *row = ROWS; row < ROWS + N_ROWS; row++) {
        cJSON *value = row->text ? cJSON_CreateString(row->text) : value_to_json(&defaults, row);
        char *printed = json_print(value, false), *allowed = describe_allowed(row);
        text_addf(&text, "| `%s` | `%s` | %s | %s |\n", row->key, printed, allowed, row->help);
        free(allowed);
        free(printed);
        cJSON_Delete(value);
    }
    settings_free(&defaults);
    return text_take(&text);
}
