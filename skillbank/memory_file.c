#include "skillbank/memory_file.h"

#include <math.h>

#include "engine/base/secret.h"
#include "engine/run/memory_log.h"
#include "skillbank/agent_skills/folder.h"

bool memory_file_read(cJSON **out, const char *path, const char *key_env, Error *err) {
    if (!(agent_skills_accepts(path) ? agent_skills_read : memory_log_read)(out, path, err))
        return false;
    secret_hide_keys(*out, key_env);
    return true;
}

bool member_require(const cJSON *object, const char *name, Error *err) {
    return json_get(object, name) || error_set(err, "%s is missing", name);
}

bool member_read_text(const char **text, const cJSON *object, const char *name, Error *err) {
    if (!member_require(object, name, err)) return false;
    *text = json_string(object, name, NULL);
    return *text || error_set(err, "%s must be a string", name);
}

bool member_read_words(const char **text, const cJSON *object, const char *name, Error *err) {
    return member_read_text(text, object, name, err) &&
           ((*text)[strspn(*text, " \t\r\n")] || error_set(err, "%s is empty", name));
}

static const char *hint_at_quotes(const cJSON *member) {
    return cJSON_IsString(member) ? ", and not a text in quotes" : "";
}

bool member_read_count(int64_t *count, const cJSON *object, const char *name, Error *err) {
    const cJSON *member = json_get(object, name);
    if (!member) return true;
    if (!json_is_integer(member, 0, MAX_STORED_COUNT))
        return error_set(err, "%s must be a whole number from 0 to %g%s", name, MAX_STORED_COUNT,
                         hint_at_quotes(member));
    *count = (int64_t)member->valuedouble;
    return true;
}

bool member_read_number(double *number, const cJSON *object, const char *name, Error *err) {
    const cJSON *member = json_get(object, name);
    if (!member) return true;
    *number = json_number(object, name, NAN);
    return isfinite(*number) ||
           error_set(err, "%s must be a finite number%s", name, hint_at_quotes(member));
}
