#include "engine/base/json.h"

#include <math.h>
#include <stdio.h>
#include <utf8proc.h>

#include "engine/base/files.h"

static bool error_at(Error *err, const char *bytes, size_t offset, const char *cause) {
    size_t line = 1, column = 1;
    for (size_t i = 0; i < offset; i++) {
        line += bytes[i] == '\n';
        column = bytes[i] == '\n' ? 1 : column + 1;
    }
    if (line == 1) return error_set(err, "%s at column %zu", cause, column);
    return error_set(err, "%s at line %zu, column %zu", cause, line, column);
}

static bool check_characters(const char *bytes, size_t n_bytes, Error *err) {
    bool escaped = false;
    for (size_t at = 0; at < n_bytes;) {
        int32_t character = 0;
        utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)bytes + at,
                                                   (utf8proc_ssize_t)(n_bytes - at), &character);
        if (length < 0 || character == 0) return error_at(err, bytes, at, "not UTF-8 text");
        if (escaped && n_bytes - at >= 5 && memcmp(bytes + at, "u0000", 5) == 0)
            return error_at(err, bytes, at, "\\u0000 is not supported");
        escaped = !escaped && character == '\\';
        at += (size_t)length;
    }
    return true;
}

/* Python writes these two, though they are not JSON. */
static const char *describe_fault(const char *bytes, size_t n_bytes) {
    char start[4] = "";
    memcpy(start, bytes, MIN(n_bytes, sizeof start - 1));
    if (text_equal(start, "NaN") || text_equal(start, "Inf") || text_equal(start, "-In"))
        return "not valid JSON: a number that is not finite";
    if (strcasecmp(start, "\\ud") == 0) return "not valid JSON: half of a surrogate pair";
    return "not valid JSON";
}

bool json_parse(cJSON **out, const char *bytes, size_t n_bytes, Error *err) {
    *out = NULL;
    if (!check_characters(bytes, n_bytes, err)) return false;
    const char *end = bytes;
    cJSON *json = cJSON_ParseWithLengthOpts(bytes, n_bytes, &end, false);
    size_t at = (size_t)(end - bytes);
    if (!json) return error_at(err, bytes, at, describe_fault(end, n_bytes - at));
    while (at < n_bytes && strchr(" \t\r\n", bytes[at])) at++;
    if (at < n_bytes) {
        cJSON_Delete(json);
        return error_at(err, bytes, at, "text after the JSON value");
    }
    *out = json;
    return true;
}

bool json_read(cJSON **out, const char *path, Error *err) {
    *out = NULL;
    Text text = {0};
    bool ok = file_read(&text, path, JSON_MAX_FILE_BYTES, err) &&
              (json_parse(out, text.items, text.n, err) || error_wrap(err, "%s", path));
    VEC_FREE(&text);
    return ok;
}

bool json_read_in(cJSON **out, const char *folder, const char *name, Error *err) {
    char *path = path_join(folder, name);
    bool ok = json_read(out, path, err);
    free(path);
    return ok;
}

/* cJSON prints 15 digits whenever they come within an epsilon, which can lose the last bit. */
static void spell_out_numbers(cJSON *json) {
    if (cJSON_IsNumber(json) && isfinite(json->valuedouble)) {
        char digits[32];
        for (int precision = 15; precision <= 17; precision++) {
            snprintf(digits, sizeof digits, "%.*g", precision, json->valuedouble);
            if (strtod(digits, NULL) == json->valuedouble) break;
        }
        json->type = cJSON_Raw | (json->type & cJSON_StringIsConst);
        json->valuestring = alloc_string(digits);
    }
    for (cJSON *child = json->child; child; child = child->next) spell_out_numbers(child);
}

char *json_print(const cJSON *json, bool indented) {
    cJSON *copy = cJSON_Duplicate(json, true);
    spell_out_numbers(copy);
    char *printed = indented ? cJSON_Print(copy) : cJSON_PrintUnformatted(copy);
    char *repaired = text_repair(printed, strlen(printed));
    cJSON_free(printed);
    cJSON_Delete(copy);
    return repaired;
}

void json_add_line(Text *lines, const cJSON *json) {
    char *line = json_print(json, false);
    text_addf(lines, "%s\n", line);
    free(line);
}

bool json_write(const char *path, const cJSON *json, Error *err) {
    char *printed = json_print(json, true);
    char *text = text_format("%s\n", printed);
    bool ok = file_write(path, text, strlen(text), err);
    free(text);
    free(printed);
    return ok;
}

bool json_write_in(const char *folder, const char *name, const cJSON *json, Error *err) {
    char *path = path_join(folder, name);
    bool ok = json_write(path, json, err);
    free(path);
    return ok;
}

const cJSON *json_get(const cJSON *object, const char *key) {
    if (!cJSON_IsObject(object)) return NULL;
    const cJSON *member = cJSON_GetObjectItemCaseSensitive(object, key);
    return cJSON_IsNull(member) ? NULL : member;
}

const char *json_string(const cJSON *object, const char *key, const char *fallback) {
    const cJSON *member = json_get(object, key);
    return member && cJSON_IsString(member) ? member->valuestring : fallback;
}

double json_number(const cJSON *object, const char *key, double fallback) {
    const cJSON *member = json_get(object, key);
    return member && cJSON_IsNumber(member) ? member->valuedouble : fallback;
}

bool json_bool(const cJSON *object, const char *key, bool fallback) {
    const cJSON *member = json_get(object, key);
    return cJSON_IsBool(member) ? cJSON_IsTrue(member) : fallback;
}

bool json_is_integer(const cJSON *json, double min, double max) {
    return json && cJSON_IsNumber(json) && json->valuedouble >= min && json->valuedouble <= max &&
           json->valuedouble == floor(json->valuedouble);
}

cJSON *json_from_strings(const Strings *strings) {
    cJSON *array = cJSON_CreateArray();
    for (size_t i = 0; i < strings->n; i++)
        cJSON_AddItemToArray(array, cJSON_CreateString(strings->items[i]));
    return array;
}
