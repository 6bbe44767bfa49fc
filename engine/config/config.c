#include "engine/config/config.h"

#include <assert.h>
#include <ctype.h>

#include "engine/base/files.h"
#include "engine/base/json.h"

enum { MAX_FILE_BYTES = 1 << 20 };

/* Fields */

/* The length of "train." in "train.lr", and 0 for a key at the top. */
static size_t section_bytes(const char *key) {
    const char *dot = strchr(key, '.');
    return dot ? (size_t)(dot - key) + 1 : 0;
}

static bool share_section(const char *a, const char *b) {
    return section_bytes(a) == section_bytes(b) && strncmp(a, b, section_bytes(a)) == 0;
}

static void add_fields(ConfigFields *fields, const ConfigRow *row, char *options) {
    for (; row->key; row++) {
        if (row->kind == CONFIG_NESTED) {
            add_fields(fields, row->rows, options + row->offset);
            continue;
        }
        size_t at = fields->n;
        while (at && !share_section(fields->items[at - 1].row->key, row->key)) at--;
        if (!at && section_bytes(row->key)) at = fields->n;
        VEC_PUSH(fields, (ConfigField){0});
        memmove(fields->items + at + 1, fields->items + at,
                (fields->n - 1 - at) * sizeof *fields->items);
        fields->items[at] = (ConfigField){row, options + row->offset};
    }
}

ConfigFields config_fields(Config config) {
    ConfigFields fields = {0};
    add_fields(&fields, config.rows, config.options);
    return fields;
}

/* All zeros for an unknown key. */
static ConfigField find_field(const ConfigRow *row, char *options, const char *key) {
    ConfigField found = {0};
    for (; row->key && !found.row; row++) {
        if (row->kind == CONFIG_NESTED)
            found = find_field(row->rows, options + row->offset, key);
        else if (text_equal(row->key, key))
            found = (ConfigField){row, options + row->offset};
    }
    return found;
}

static ConfigField known_field(Config config, const char *key) {
    ConfigField field = find_field(config.rows, config.options, key);
    assert(field.row);
    return field;
}

unsigned config_traits(Config config, const char *key) {
    const ConfigRow *row = find_field(config.rows, config.options, key).row;
    return row ? row->traits : 0;
}

const char *config_text(Config config, const char *key) {
    ConfigField field = known_field(config, key);
    assert(field.row->text || field.row->names);
    return field.row->names ? field.row->names[*(unsigned *)field.value] : *(char **)field.value;
}

static void set_text(ConfigField field, char *text) {
    free(*(char **)field.value);
    *(char **)field.value = text;
}

static void set_number(ConfigField field, double number) {
    ConfigKind kind = field.row->kind;
    if (kind == CONFIG_INTEGER) *(int *)field.value = (int)number;
    if (kind == CONFIG_NUMBER) *(double *)field.value = number;
    if (kind == CONFIG_FLAG) *(bool *)field.value = number != 0;
    if (kind == CONFIG_CHOICE) *(unsigned *)field.value = (unsigned)number;
}

int config_find_name(const char *const *names, const char *name) {
    for (int i = 0; name && names[i]; i++)
        if (text_equal(names[i], name)) return i;
    return -1;
}

void config_set_text(Config config, const char *key, const char *text) {
    ConfigField field = known_field(config, key);
    assert(field.row->text);
    set_text(field, alloc_string(text));
}

void config_set_number(Config config, const char *key, double number) {
    set_number(known_field(config, key), number);
}

static char *resolve_path(const ConfigRow *row, const char *text) {
    AUTO_FREE char *path = path_expand_home(text);
    bool is_path =
        (row->kind == CONFIG_PATH && *path) || (row->kind == CONFIG_MODEL && path_exists(path));
    return is_path ? path_absolute(path) : alloc_string(text);
}

/* Whole configs */

void config_init(Config config) {
    memset(config.options, 0, config.n_bytes);
    AUTO_FREE ConfigFields fields = config_fields(config);
    for (size_t i = 0; i < fields.n; i++) {
        ConfigField field = fields.items[i];
        field.row->text ? set_text(field, resolve_path(field.row, field.row->text))
                        : set_number(field, field.row->number);
    }
}

void config_free(Config config) {
    AUTO_FREE ConfigFields fields = config_fields(config);
    for (size_t i = 0; i < fields.n; i++) {
        if (fields.items[i].row->text) set_text(fields.items[i], NULL);
        if (fields.items[i].row->kind == CONFIG_LIST) strings_free(fields.items[i].value);
    }
}

Config config_create_defaults(Config config) {
    config.options = alloc_zeroed(1, config.n_bytes);
    config_init(config);
    return config;
}

Config config_create_copy(Config config) {
    config.options = memcpy(alloc_zeroed(1, config.n_bytes), config.options, config.n_bytes);
    AUTO_FREE ConfigFields fields = config_fields(config);
    for (size_t i = 0; i < fields.n; i++) {
        ConfigField field = fields.items[i];
        if (field.row->text) *(char **)field.value = alloc_string(*(char **)field.value);
        if (field.row->kind != CONFIG_LIST) continue;
        Strings *list = field.value, shared = *list;
        *list = (Strings){0};
        for (size_t s = 0; s < shared.n; s++) strings_add(list, shared.items[s]);
    }
    return config;
}

void config_destroy(Config config) {
    if (config.options) config_free(config);
    free(config.options);
}

/* Reading */

static size_t edit_distance(const char *typed, const char *key) {
    size_t length = strlen(key), costs[CONFIG_MAX_KEY_BYTES + 1];
    for (size_t j = 0; j <= CONFIG_MAX_KEY_BYTES; j++) costs[j] = j;
    for (size_t i = 0; typed[i] && i < CONFIG_MAX_KEY_BYTES; i++) {
        size_t diagonal = costs[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replace = diagonal + (typed[i] != key[j - 1]);
            diagonal = costs[j];
            costs[j] = MIN(replace, MIN(costs[j], costs[j - 1]) + 1);
        }
    }
    return costs[length];
}

static bool unknown_key(Config config, const char *key, Error *err) {
    AUTO_FREE ConfigFields fields = config_fields(config);
    const char *nearest = "";
    size_t least = SIZE_MAX;
    for (size_t i = 0; i < fields.n; i++) {
        /* A key given without its section is one slip away. */
        const char *known = fields.items[i].row->key;
        size_t distance =
            MIN(edit_distance(key, known), edit_distance(key, known + section_bytes(known)) + 1);
        if (distance < least) least = distance, nearest = known;
    }
    return error_set(err, "unknown key \"%.100s\"; the nearest is \"%s\"", key, nearest);
}

/* A choice may offer true and false, which are written as in JSON. */
static int find_choice(const ConfigRow *row, const cJSON *value) {
    const char *flag = cJSON_IsTrue(value) ? "true" : "false";
    return config_find_name(row->names, cJSON_IsBool(value) ? flag : cJSON_GetStringValue(value));
}

static bool is_allowed(const ConfigRow *row, const cJSON *value) {
    switch (row->kind) {
    case CONFIG_INTEGER:
        return json_is_integer(value, row->min, row->max);
    case CONFIG_NUMBER:
        return cJSON_IsNumber(value) && value->valuedouble >= row->min &&
               value->valuedouble <= row->max;
    case CONFIG_FLAG:
        return cJSON_IsBool(value);
    case CONFIG_CHOICE:
        return find_choice(row, value) >= 0;
    case CONFIG_LIST:
        for (const cJSON *item = value->child; item; item = item->next)
            if (!cJSON_IsString(item)) return false;
        return cJSON_IsArray(value);
    default:
        return cJSON_IsString(value);
    }
}

static char *describe_allowed(const ConfigRow *row) {
    switch (row->kind) {
    case CONFIG_INTEGER:
        return text_format("a whole number from %.0f to %.0f", row->min, row->max);
    case CONFIG_NUMBER:
        return text_format("a number from %g to %g", row->min, row->max);
    case CONFIG_FLAG:
        return alloc_string("true or false");
    case CONFIG_CHOICE: {
        Text text = {0};
        for (const char *const *name = row->names; *name; name++)
            text_addf(&text, "%s%s", text.n ? ", " : "one of ", *name);
        return text_take(&text);
    }
    case CONFIG_LIST:
        return alloc_string("a list of strings");
    case CONFIG_PATH:
        return alloc_string("a path");
    default:
        return alloc_string("a string");
    }
}

static bool set_value(ConfigField field, const cJSON *value, Error *err) {
    const ConfigRow *row = field.row;
    if (!is_allowed(row, value)) {
        AUTO_FREE char *allowed = describe_allowed(row), *given = json_print(value, false);
        error_set(err, "%s must be %s, not %.100s", row->key, allowed, given);
        return false;
    }
    if (row->kind == CONFIG_LIST) {
        strings_free(field.value);
        for (const cJSON *item = value->child; item; item = item->next)
            strings_add(field.value, item->valuestring);
    } else if (row->text) {
        set_text(field, resolve_path(row, value->valuestring));
    } else if (row->names) {
        set_number(field, find_choice(row, value));
    } else {
        set_number(field, cJSON_IsTrue(value) ? 1 : value->valuedouble);
    }
    return true;
}

static bool is_section(const ConfigRow *row, const char *key) {
    for (; row->key; row++)
        if (row->kind == CONFIG_NESTED
                ? is_section(row->rows, key)
                : text_starts_with(row->key, key) && row->key[strlen(key)] == '.')
            return true;
    return false;
}

typedef struct {
    Config config;
    VEC(const ConfigRow *) seen;
    const cJSON *member; /* the last that was looked at */
} Reader;

static bool apply_key(Reader *reader, const char *key, const cJSON *value, Error *err) {
    Config config = reader->config;
    reader->member = value;
    ConfigField field = find_field(config.rows, config.options, key);
    if (!field.row && !strchr(key, '.') && cJSON_IsObject(value) &&
        (value->child || is_section(config.rows, key))) {
        bool ok = true;
        for (const cJSON *member = value->child; ok && member; member = member->next) {
            AUTO_FREE char *dotted = text_format("%s.%s", key, member->string);
            ok = apply_key(reader, dotted, member, err);
        }
        return ok;
    }
    if (!field.row && is_section(config.rows, key))
        return error_set(err, "%s must be an object of settings", key);
    if (!field.row) return unknown_key(config, key, err);
    for (size_t i = 0; i < reader->seen.n; i++)
        if (reader->seen.items[i] == field.row) return error_set(err, "%s is given twice", key);
    VEC_PUSH(&reader->seen, field.row);
    return set_value(field, value, err);
}

bool config_check_version(const cJSON *json, Error *err) {
    const char *version = json_string(json, "version", "");
    return !isdigit((unsigned char)*version) || strverscmp(version, TWINROLL_VERSION) <= 0 ||
           error_set(err,
                     "its \"version\" says that twinroll %.20s wrote it, and this is "
                     "twinroll " TWINROLL_VERSION ": use that version or a later one",
                     version);
}

static bool apply_all(Reader *reader, const cJSON *json, Error *err) {
    if (!cJSON_IsObject(json)) return error_set(err, "a config must be a JSON object");
    bool ok = config_check_version(json, err);
    for (const cJSON *member = json->child; ok && member; member = member->next)
        ok =
            text_equal(member->string, "version") || apply_key(reader, member->string, member, err);
    VEC_FREE(&reader->seen);
    return ok;
}

bool config_apply(Config config, const cJSON *json, Error *err) {
    return apply_all(&(Reader){.config = config}, json, err);
}

bool config_read_json(Config config, cJSON **json, const char *path, Error *err) {
    AUTO_FREE Text text = {0};
    Reader reader = {.config = config};
    bool is_read = file_read(&text, path, MAX_FILE_BYTES, err);
    bool ok =
        is_read && json_parse(json, text.items, text.n, err) && apply_all(&reader, *json, err);
    if (!ok && reader.member)
        error_prepend(err, "%s, line %zu", path,
                      json_source_line(text.items, text.n, *json, reader.member));
    else if (!ok && is_read)
        error_prepend(err, "%s", path);
    return ok;
}

bool config_read(Config config, const char *path, Error *err) {
    AUTO_JSON cJSON *json = NULL;
    return config_read_json(config, &json, path, err);
}

bool config_override(Config config, const char *assignment, Error *err) {
    const char *equals = strchr(assignment, '=');
    if (!equals) return error_set(err, "expected key=value, not \"%s\"", assignment);
    AUTO_FREE char *key = text_format("%.*s", (int)(equals - assignment), assignment);
    ConfigField field = find_field(config.rows, config.options, key);
    if (!field.row) return unknown_key(config, key, err);

    const char *given = equals + 1;
    AUTO_JSON cJSON *value = NULL;
    if (field.row->text || field.row->kind == CONFIG_CHOICE ||
        !json_parse(&value, given, strlen(given), err))
        value = cJSON_CreateString(given);
    return set_value(field, value, err);
}

/* Listing */

static cJSON *value_to_json(ConfigField field) {
    switch (field.row->kind) {
    case CONFIG_INTEGER:
        return cJSON_CreateNumber(*(const int *)field.value);
    case CONFIG_NUMBER:
        return cJSON_CreateNumber(*(const double *)field.value);
    case CONFIG_FLAG:
        return cJSON_CreateBool(*(const bool *)field.value);
    case CONFIG_LIST:
        return json_from_strings(field.value);
    case CONFIG_CHOICE: {
        const char *name = field.row->names[*(const unsigned *)field.value];
        bool is_flag = text_equal(name, "true") || text_equal(name, "false");
        return is_flag ? cJSON_CreateBool(text_equal(name, "true")) : cJSON_CreateString(name);
    }
    default:
        return cJSON_CreateString(*(char *const *)field.value);
    }
}

cJSON *config_to_flat_json(Config config) {
    cJSON *json = cJSON_CreateObject();
    AUTO_FREE ConfigFields fields = config_fields(config);
    for (size_t i = 0; i < fields.n; i++)
        cJSON_AddItemToObject(json, fields.items[i].row->key, value_to_json(fields.items[i]));
    return json;
}

Strings config_differences(Config a, Config b) {
    Strings keys = {0};
    AUTO_JSON cJSON *all_a = config_to_flat_json(a), *all_b = config_to_flat_json(b);
    for (const cJSON *value = all_a->child; value; value = value->next)
        if (!cJSON_Compare(value, json_get(all_b, value->string), true))
            strings_add(&keys, value->string);
    return keys;
}

cJSON *config_to_json(Config config) {
    cJSON *json = cJSON_CreateObject(), *section = json;
    cJSON_AddStringToObject(json, "version", TWINROLL_VERSION);
    AUTO_FREE ConfigFields fields = config_fields(config);
    for (size_t i = 0; i < fields.n; i++) {
        const char *key = fields.items[i].row->key;
        if (!share_section(key, i ? fields.items[i - 1].row->key : "")) {
            AUTO_FREE char *name = text_format("%.*s", (int)section_bytes(key) - 1, key);
            section = cJSON_AddObjectToObject(json, name);
        }
        cJSON_AddItemToObject(section, key + section_bytes(key), value_to_json(fields.items[i]));
    }
    return json;
}

char *config_describe(Config config) {
    Config defaults = config_create_defaults(config);
    AUTO_FREE ConfigFields fields = config_fields(defaults);
    Text text = {0};
    text_add(&text, "| Key | Default | Allowed | Meaning |\n|---|---|---|---|\n");
    for (size_t i = 0; i < fields.n; i++) {
        const ConfigRow *row = fields.items[i].row;
        AUTO_JSON cJSON *value =
            row->text ? cJSON_CreateString(row->text) : value_to_json(fields.items[i]);
        AUTO_FREE char *printed = json_print(value, false), *allowed = describe_allowed(row);
        text_addf(&text, "| `%s` | `%s` | %s | %s |\n", row->key, printed, allowed, row->help);
    }
    config_destroy(defaults);
    return text_take(&text);
}
