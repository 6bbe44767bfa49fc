#include "engine/base/json.h"

#include <math.h>
#include <stdio.h>

#include "engine/base/files.h"
#include "engine/base/json_source.h"

bool json_parse(cJSON **out, const char *bytes, size_t n_bytes, Error *err) {
    *out = NULL;
    size_t n_mark_bytes = text_byte_order_mark(bytes, n_bytes);
    bytes += n_mark_bytes;
    n_bytes -= n_mark_bytes;
    if (!json_source_check(bytes, n_bytes, err)) return false;
    const char *end = bytes;
    cJSON *json = cJSON_ParseWithLengthOpts(bytes, n_bytes, &end, false);
    size_t at = (size_t)(end - bytes);
    if (!json) return json_source_explain(bytes, n_bytes, at, err);
    while (at < n_bytes && strchr(" \t\r\n", bytes[at])) at++;
    if (at < n_bytes) {
        cJSON_Delete(json);
        return json_source_error(bytes, n_bytes, at, "text after the JSON value", err);
    }
    *out = json;
    return true;
}

bool json_read_within(cJSON **out, const char *path, size_t max_bytes, Error *err) {
    *out = NULL;
    Text text = {0};
    bool ok = file_read(&text, path, max_bytes, err) &&
              (json_parse(out, text.items, text.n, err) || error_wrap(err, "%s", path));
    VEC_FREE(&text);
    return ok;
}

bool json_read(cJSON **out, const char *path, Error *err) {
    return json_read_within(out, path, JSON_MAX_FILE_BYTES, err);
}

bool json_read_in(cJSON **out, const char *folder, const char *name, Error *err) {
    char *path = path_join(folder, name);
    bool ok = json_read(out, path, err);
    free(path);
    return ok;
}

bool json_read_optional(cJSON **out, const char *folder, const char *name, Error *err) {
    *out = NULL;
    return !folder_has(folder, name) || json_read_in(out, folder, name, err);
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
