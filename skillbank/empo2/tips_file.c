#include "skillbank/empo2/tips_file.h"

#include <math.h>

#include "skillbank/member.h"

static cJSON *add_object(cJSON *array) {
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(array, object);
    return object;
}

void tip_to_json(cJSON *object, const Tip *tip) {
    cJSON_AddNumberToObject(object, "id", (double)tip->id);
    cJSON_AddStringToObject(object, "text", tip->text);
    cJSON_AddStringToObject(object, "key", tip->key.text);
    cJSON_AddNumberToObject(object, "score", tip->score);
    cJSON_AddNumberToObject(object, "created_at_step", (double)tip->created_at_step);
}

static void write_buffer(cJSON *json, const Buffer *buffer) {
    cJSON_AddStringToObject(json, "name", buffer->name);
    cJSON *tips = cJSON_AddArrayToObject(json, "tips");
    for (size_t i = 0; i < buffer->tips.n; i++)
        tip_to_json(add_object(tips), &buffer->tips.items[i]);
    cJSON *states = cJSON_AddArrayToObject(json, "states");
    for (size_t i = 0; i < buffer->states.items.n; i++) {
        const State *state = &buffer->states.items.items[i];
        cJSON *item = add_object(states);
        cJSON_AddStringToObject(item, "key", state->key.text);
        cJSON_AddNumberToObject(item, "visits", (double)state->n_visits);
    }
}

cJSON *buffers_to_json(const Buffers *buffers) {
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "version", TIPS_FILE_VERSION);
    cJSON *list = cJSON_AddArrayToObject(json, TIPS_MEMBER);
    for (size_t b = 0; b < buffers->items.n; b++)
        write_buffer(add_object(list), &buffers->items.items[b]);
    return json;
}

static bool read_count(int64_t *count, const cJSON *json, const char *name, int least, Error *err) {
    return member_require(json, name, err) && member_read_count(count, json, name, err) &&
           (*count >= least || error_set(err, "%s must be at least %d", name, least));
}

static bool read_tip(Buffer *buffer, int64_t *last_id, const cJSON *json, Error *err) {
    const char *text = "", *key = "";
    Tip tip = {0};
    if (!member_read_words(&text, json, "text", err) ||
        !member_read_words(&key, json, "key", err) || !member_require(json, "score", err) ||
        !member_read_number(&tip.score, json, "score", err) ||
        !read_count(&tip.id, json, "id", 1, err) ||
        !read_count(&tip.created_at_step, json, "created_at_step", 0, err))
        return false;
    tip.text = alloc_string(text);
    tip.key.text = alloc_string(key);
    *last_id = MAX(*last_id, tip.id);
    return buffer_add_tip(buffer, tip) || error_set(err, "an earlier tip has the same text");
}

static bool read_state(States *states, const cJSON *json, Error *err) {
    const char *key = "";
    int64_t n_visits = 0;
    if (!member_read_words(&key, json, "key", err) ||
        !read_count(&n_visits, json, "visits", 1, err))
        return false;
    states_visit(states, key, n_visits);
    return true;
}

static bool read_buffer(Buffers *buffers, const cJSON *json, Error *err) {
    const char *name = json_string(json, "name", NULL);
    const cJSON *tips = json_get(json, "tips"), *states = json_get(json, "states"), *item = NULL;
    if (!name || !cJSON_IsArray(tips) || (states && !cJSON_IsArray(states)))
        return error_set(
            err, "a buffer needs the string \"name\", and lists in \"tips\" and \"states\"");
    if (buffers_find(buffers, name))
        return error_set(err, "the name \"%.100s\" is used twice", name);
    Buffer *buffer = buffers_find_or_add(buffers, name);
    cJSON_ArrayForEach (item, tips)
        if (!read_tip(buffer, &buffers->last_id, item, err))
            return error_wrap(err, "tips[%zu]", buffer->tips.n);
    cJSON_ArrayForEach (item, states)
        if (!read_state(&buffer->states, item, err))
            return error_wrap(err, "states[%lld]", (long long)buffer->states.clock);
    return true;
}

static bool read_buffers(Buffers *buffers, const cJSON *json, Error *err) {
    const cJSON *list = json_get(json, TIPS_MEMBER), *item = NULL;
    double version = json_number(json, "version", NAN);
    /* A later format need not have the list. */
    if (!cJSON_IsArray(list) && !(version > TIPS_FILE_VERSION))
        return error_set(err, "not EMPO²'s tips: it has no \"tip_buffers\" list");
    if (isnan(version))
        return error_set(err, "the tips need a number in \"version\", such as %d",
                         TIPS_FILE_VERSION);
    if (version != TIPS_FILE_VERSION)
        return error_set(err, "the tips have format version %g, and this program reads version %d",
                         version, TIPS_FILE_VERSION);
    size_t index = 0;
    cJSON_ArrayForEach (item, list) {
        if (!read_buffer(buffers, item, err)) return error_wrap(err, "tip_buffers[%zu]", index);
        index++;
    }
    return true;
}

bool buffers_from_json(Buffers *buffers, const cJSON *json, Error *err) {
    Buffers loaded = {0};
    bool ok = read_buffers(&loaded, json, err);
    buffers_free(ok ? buffers : &loaded);
    if (ok) *buffers = loaded;
    return ok;
}
