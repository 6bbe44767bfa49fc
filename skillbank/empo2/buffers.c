#include "skillbank/empo2/buffers.h"

#include <math.h>

#include "engine/base/json_changes.h"
#include "skillbank/memory_file.h"

TipBuffer *buffers_find(const TipBuffers *buffers, const char *name) {
    int64_t index = string_map_get(&buffers->by_name, name, strlen(name));
    return index < 0 ? NULL : &buffers->items.items[index];
}

TipBuffer *buffers_find_or_add(TipBuffers *buffers, const char *name) {
    size_t index = string_map_number(&buffers->by_name, name, strlen(name));
    if (index == buffers->items.n)
        VEC_PUSH(&buffers->items, (TipBuffer){.name = alloc_string(name)});
    buffers->items.items[index].is_touched = true;
    return &buffers->items.items[index];
}

size_t buffers_count_tips(const TipBuffers *buffers) {
    size_t n_tips = 0;
    for (size_t b = 0; b < buffers->items.n; b++) n_tips += buffers->items.items[b].tips.n;
    return n_tips;
}

char *tip_name(const Tip *tip) { return text_format("tip_%06lld", (long long)tip->id); }

static void tip_free(Tip *tip) {
    free(tip->text);
    key_free(&tip->key);
}

static void buffer_free(TipBuffer *buffer) {
    for (size_t i = 0; i < buffer->tips.n; i++) tip_free(&buffer->tips.items[i]);
    for (size_t i = 0; i < buffer->states.items.n; i++)
        key_free(&buffer->states.items.items[i].key);
    VEC_FREE(&buffer->tips);
    VEC_FREE(&buffer->states.items);
    string_map_free(&buffer->folded_tips);
    string_map_free(&buffer->states.by_text);
    free(buffer->name);
}

void buffers_free(TipBuffers *buffers) {
    for (size_t b = 0; b < buffers->items.n; b++) buffer_free(&buffers->items.items[b]);
    VEC_FREE(&buffers->items);
    string_map_free(&buffers->by_name);
    buffers->last_id = 0;
}

/* Returns whether the text is new to the buffer. */
static bool note_text(TipBuffer *buffer, const char *text) {
    AUTO_FREE char *folded = text_fold(text, strlen(text));
    bool is_new = string_map_get(&buffer->folded_tips, folded, strlen(folded)) < 0;
    if (is_new) string_map_put(&buffer->folded_tips, folded, strlen(folded), 0);
    return is_new;
}

bool buffer_add_tip(TipBuffer *buffer, Tip tip) {
    bool is_new = note_text(buffer, tip.text);
    if (is_new)
        VEC_PUSH(&buffer->tips, tip);
    else
        tip_free(&tip);
    buffer->n_new_tips += is_new;
    return is_new;
}

size_t states_visit(VisitedStates *states, const char *text, int64_t n_visits) {
    size_t index = string_map_number(&states->by_text, text, strlen(text));
    if (index == states->items.n)
        VEC_PUSH(&states->items, (VisitedState){.key = {.text = alloc_string(text)}});
    VisitedState *state = &states->items.items[index];
    state->n_visits = MIN(state->n_visits + n_visits, (int64_t)MAX_STORED_COUNT);
    state->last_visit = ++states->clock;
    return index;
}

/* As JSON */

void tip_to_json(cJSON *object, const Tip *tip) {
    cJSON_AddNumberToObject(object, "id", (double)tip->id);
    cJSON_AddStringToObject(object, "text", tip->text);
    cJSON_AddStringToObject(object, "key", tip->key.text);
    cJSON_AddNumberToObject(object, "score", tip->score);
    cJSON_AddNumberToObject(object, "created_at_step", (double)tip->created_at_step);
}

static void state_to_json(cJSON *object, const VisitedState *state) {
    cJSON_AddStringToObject(object, "key", state->key.text);
    cJSON_AddNumberToObject(object, "visits", (double)state->n_visits);
}

static void write_buffer(cJSON *json, const TipBuffer *buffer) {
    cJSON_AddStringToObject(json, "name", buffer->name);
    cJSON *tips = cJSON_AddArrayToObject(json, "tips");
    for (size_t i = 0; i < buffer->tips.n; i++)
        tip_to_json(json_add_object(tips), &buffer->tips.items[i]);
    cJSON *states = cJSON_AddArrayToObject(json, "states");
    for (size_t i = 0; i < buffer->states.items.n; i++)
        state_to_json(json_add_object(states), &buffer->states.items.items[i]);
}

cJSON *buffers_to_json(const TipBuffers *buffers) {
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "version", TIPS_FILE_VERSION);
    cJSON *list = cJSON_AddArrayToObject(json, TIPS_MEMBER);
    for (size_t b = 0; b < buffers->items.n; b++)
        write_buffer(json_add_object(list), &buffers->items.items[b]);
    return json;
}

/* The end of a step */

static size_t trim_tips(TipBuffer *buffer, cJSON *changes, size_t capacity) {
    if (buffer->tips.n <= capacity) return 0;
    size_t n_dropped = buffer->tips.n - capacity;
    Tip *tips = buffer->tips.items;
    for (size_t i = 0; i < n_dropped; i++) {
        json_changes_add_removal(changes, tips[i].text);
        tip_free(&tips[i]);
    }
    memmove(tips, tips + n_dropped, capacity * sizeof *tips);
    buffer->tips.n = capacity;
    string_map_free(&buffer->folded_tips);
    for (size_t i = 0; i < capacity; i++) note_text(buffer, tips[i].text);
    return n_dropped;
}

static int compare_last_visits(const void *left, const void *right) {
    const VisitedState *a = left, *b = right;
    return COMPARE(a->last_visit, b->last_visit);
}

/* Sorts them too. `changes` may be NULL if all fit. */
static void trim_states(VisitedStates *states, cJSON *changes, size_t capacity) {
    if (states->items.n == 0) return;
    VisitedState *items = states->items.items;
    VEC_SORT(&states->items, compare_last_visits);
    size_t n_dropped = states->items.n - MIN(states->items.n, capacity);
    for (size_t i = 0; i < n_dropped; i++) {
        json_changes_add_removal(changes, items[i].key.text);
        key_free(&items[i].key);
    }
    states->items.n -= n_dropped;
    memmove(items, items + n_dropped, states->items.n * sizeof *items);
    string_map_free(&states->by_text);
    for (size_t i = 0; i < states->items.n; i++)
        string_map_put(&states->by_text, items[i].key.text, strlen(items[i].key.text), (int64_t)i);
}

static void mark_settled(TipBuffer *buffer) {
    buffer->is_touched = false;
    buffer->n_new_tips = 0;
    buffer->states.settled_clock = buffer->states.clock;
}

/* Tips go by their texts, as those of a user's file may share ids. Returns how many went. */
static size_t settle_buffer(TipBuffer *buffer, cJSON *changes, size_t max_tips, size_t max_states) {
    cJSON_AddStringToObject(changes, "name", buffer->name);
    cJSON *tips = json_changes_add_list(changes, "tips", "text");
    size_t n_dropped = trim_tips(buffer, tips, max_tips);
    for (size_t i = buffer->tips.n - MIN(buffer->n_new_tips, buffer->tips.n); i < buffer->tips.n;
         i++)
        tip_to_json(json_changes_add_item(tips, ITEM_APPEND), &buffer->tips.items[i]);

    cJSON *states = json_changes_add_list(changes, "states", "key");
    trim_states(&buffer->states, states, max_states);
    for (size_t i = 0; i < buffer->states.items.n; i++) {
        const VisitedState *state = &buffer->states.items.items[i];
        if (state->last_visit > buffer->states.settled_clock)
            state_to_json(json_changes_add_item(states, ITEM_APPEND), state);
    }
    mark_settled(buffer);
    return n_dropped;
}

cJSON *buffers_settle(TipBuffers *buffers, size_t *n_dropped, size_t max_tips, size_t max_states) {
    cJSON *changes = cJSON_CreateObject();
    cJSON *list = json_changes_add_list(changes, TIPS_MEMBER, "name");
    for (size_t b = 0; b < buffers->items.n; b++) {
        TipBuffer *buffer = &buffers->items.items[b];
        if (buffer->is_touched || buffer->tips.n > max_tips || buffer->states.items.n > max_states)
            *n_dropped +=
                settle_buffer(buffer, json_changes_add_item(list, ITEM_EDIT), max_tips, max_states);
    }
    return changes;
}

/* From JSON */

static bool read_count(int64_t *count, const cJSON *json, const char *name, int least, Error *err) {
    return member_require(json, name, err) && member_read_count(count, json, name, err) &&
           (*count >= least || error_set(err, "%s must be at least %d", name, least));
}

static bool read_tip(TipBuffer *buffer, int64_t *last_id, const cJSON *json, Error *err) {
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

static bool read_state(VisitedStates *states, const cJSON *json, Error *err) {
    const char *key = "";
    int64_t n_visits = 0;
    if (!member_read_words(&key, json, "key", err) ||
        !read_count(&n_visits, json, "visits", 1, err))
        return false;
    states_visit(states, key, n_visits);
    return true;
}

static bool read_buffer(TipBuffers *buffers, const cJSON *json, Error *err) {
    const char *name = json_string(json, "name", NULL);
    const cJSON *tips = json_get(json, "tips"), *states = json_get(json, "states"), *item = NULL;
    if (!name || !cJSON_IsArray(tips) || (states && !cJSON_IsArray(states)))
        return error_set(
            err, "a buffer needs the string \"name\", and lists in \"tips\" and \"states\"");
    if (buffers_find(buffers, name))
        return error_set(err, "the name \"%.100s\" is used twice", name);
    TipBuffer *buffer = buffers_find_or_add(buffers, name);
    cJSON_ArrayForEach (item, tips)
        if (!read_tip(buffer, &buffers->last_id, item, err))
            return error_wrap(err, "tips[%zu]", buffer->tips.n);
    cJSON_ArrayForEach (item, states)
        if (!read_state(&buffer->states, item, err))
            return error_wrap(err, "states[%lld]", (long long)buffer->states.clock);
    trim_states(&buffer->states, NULL, SIZE_MAX); /* a key may have come twice */
    mark_settled(buffer);
    return true;
}

static bool read_buffers(TipBuffers *buffers, const cJSON *json, Error *err) {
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

bool buffers_from_json(TipBuffers *buffers, const cJSON *json, Error *err) {
    TipBuffers loaded = {0};
    bool ok = read_buffers(&loaded, json, err);
    buffers_free(ok ? buffers : &loaded);
    if (ok) *buffers = loaded;
    return ok;
}
