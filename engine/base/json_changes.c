#include "engine/base/json_changes.h"

#define BY "by"
#define REMOVE "remove"
static const char *const CHANGE_NAMES[N_ITEM_CHANGES] = {
    [ITEM_PUT] = "put", [ITEM_APPEND] = "append", [ITEM_EDIT] = "edit"};

static cJSON *find_or_add_list(cJSON *object, const char *name) {
    cJSON *list = cJSON_GetObjectItemCaseSensitive(object, name);
    return list ? list : cJSON_AddArrayToObject(object, name);
}

cJSON *json_changes_add_list(cJSON *changes, const char *name, const char *by) {
    cJSON *list_changes = cJSON_AddObjectToObject(changes, name);
    cJSON_AddStringToObject(list_changes, BY, by);
    return list_changes;
}

cJSON *json_changes_add_item(cJSON *list_changes, ItemChange change) {
    return json_add_object(find_or_add_list(list_changes, CHANGE_NAMES[change]));
}

void json_changes_add_removal(cJSON *list_changes, const char *name) {
    cJSON_AddItemToArray(find_or_add_list(list_changes, REMOVE), cJSON_CreateString(name));
}

/* Applying them */

enum { BYTES_PER_VALUE = 12 }; /* quotes, indentation and any digits */

static size_t measure(const cJSON *json) {
    size_t n_bytes = BYTES_PER_VALUE + (json->string ? strlen(json->string) : 0) +
                     (cJSON_IsString(json) ? strlen(json->valuestring) : 0);
    for (const cJSON *inner = json->child; inner; inner = inner->next) n_bytes += measure(inner);
    return n_bytes;
}

void json_document_set(JsonDocument *document, cJSON *json) {
    json_document_free(document);
    *document = (JsonDocument){.json = json, .n_bytes = json ? measure(json) : 0};
}

void json_document_free(JsonDocument *document) {
    cJSON_Delete(document->json);
    string_map_free(&document->slot_by_name);
    VEC_FREE(&document->slots);
    *document = (JsonDocument){0};
}

/* Takes over `value`, and returns it. With no `old` it goes at the end, and NULL removes `old`. */
static cJSON *replace(JsonDocument *document, cJSON *parent, cJSON *old, cJSON *value) {
    if (value) document->n_bytes += measure(value);
    if (old) document->n_bytes -= measure(old);
    if (old && value)
        cJSON_ReplaceItemViaPointer(parent, old, value);
    else if (old)
        cJSON_Delete(cJSON_DetachItemViaPointer(parent, old));
    else if (value)
        cJSON_AddItemToArray(parent, value); /* a member brings its name */
    return value;
}

/* The index knows a list by its address, so no list that it may know is ever deleted. */
typedef struct {
    JsonDocument *document;
    cJSON *list;
    const char *by;
} IndexedList;

typedef enum { SLOT_OF_ITEM, SLOT_OF_LIST, SLOT_OF_BY } SlotKind;

/* It starts as NULL. The pointer holds until the next call. */
static cJSON **find_slot(const IndexedList *indexed, SlotKind kind, const char *name) {
    JsonDocument *document = indexed->document;
    AUTO_FREE char *key = text_format("%p %d %s", (void *)indexed->list, (int)kind, name);
    size_t slot = string_map_number(&document->slot_by_name, key, strlen(key));
    if (slot == document->slots.n) VEC_PUSH(&document->slots, NULL);
    return &document->slots.items[slot];
}

static bool index_once(const IndexedList *indexed, Error *err) {
    if (*find_slot(indexed, SLOT_OF_BY, indexed->by)) return true;
    if (*find_slot(indexed, SLOT_OF_LIST, ""))
        return error_set(err, "earlier changes did not go by \"%.100s\"", indexed->by);
    *find_slot(indexed, SLOT_OF_BY, indexed->by) = indexed->list;
    *find_slot(indexed, SLOT_OF_LIST, "") = indexed->list;
    for (cJSON *item = indexed->list->child; item; item = item->next) {
        const char *name = json_string(item, indexed->by, NULL);
        if (name) *find_slot(indexed, SLOT_OF_ITEM, name) = item;
    }
    return true;
}

/* Puts a copy of `item`, or nothing for NULL, in the place of the one of that name. */
static bool put_item(const IndexedList *indexed, const char *name, const cJSON *item, Error *err) {
    cJSON **slot = find_slot(indexed, SLOT_OF_ITEM, name);
    for (const cJSON *member = *slot ? (*slot)->child : NULL; member; member = member->next)
        if (cJSON_IsArray(member))
            return error_set(err, "\"%.100s\" holds a list, and can only be edited", name);
    *slot = replace(indexed->document, indexed->list, *slot, cJSON_Duplicate(item, true));
    return true;
}

static bool change_object(JsonDocument *document, cJSON *object, const cJSON *changes, Error *err);

static bool change_item(const IndexedList *indexed, ItemChange change, const cJSON *item,
                        Error *err) {
    const char *name = json_string(item, indexed->by, NULL);
    if (!name) return error_set(err, "an item needs the string \"%.100s\"", indexed->by);
    if (change != ITEM_EDIT)
        return (change == ITEM_PUT || put_item(indexed, name, NULL, err)) &&
               put_item(indexed, name, item, err);
    cJSON **slot = find_slot(indexed, SLOT_OF_ITEM, name);
    if (!*slot) *slot = replace(indexed->document, indexed->list, NULL, cJSON_CreateObject());
    return change_object(indexed->document, *slot, item, err);
}

static bool check_members(const cJSON *list_changes, Error *err) {
    for (const cJSON *member = list_changes->child; member; member = member->next) {
        bool is_list = text_equal(member->string, REMOVE);
        for (ItemChange change = 0; change < N_ITEM_CHANGES; change++)
            is_list |= text_equal(member->string, CHANGE_NAMES[change]);
        if (!is_list && !text_equal(member->string, BY))
            return error_set(err, "\"%.100s\" is no kind of change", member->string);
        if (is_list && !cJSON_IsArray(member))
            return error_set(err, "%s must be a list", member->string);
    }
    return json_string(list_changes, BY, NULL) || error_set(err, "it needs the string \"" BY "\"");
}

static bool change_list(JsonDocument *document, cJSON *list, const cJSON *changes, Error *err) {
    IndexedList indexed = {document, list, json_string(changes, BY, NULL)};
    if (!check_members(changes, err) || !index_once(&indexed, err)) return false;
    const cJSON *items = json_get(changes, REMOVE), *item = NULL;
    cJSON_ArrayForEach (item, items) {
        if (!cJSON_IsString(item)) return error_set(err, REMOVE " must list strings");
        if (!put_item(&indexed, item->valuestring, NULL, err)) return false;
    }
    for (ItemChange change = 0; change < N_ITEM_CHANGES; change++) {
        items = json_get(changes, CHANGE_NAMES[change]);
        cJSON_ArrayForEach (item, items)
            if (!change_item(&indexed, change, item, err)) return false;
    }
    return true;
}

static bool change_member(JsonDocument *document, cJSON *object, const cJSON *change, Error *err) {
    cJSON *old = cJSON_GetObjectItemCaseSensitive(object, change->string);
    if (old && cJSON_IsArray(old) != cJSON_IsObject(change))
        return error_set(err, cJSON_IsArray(old) ? "a list needs an object of changes"
                                                 : "it is no list");
    if (!cJSON_IsObject(change))
        return replace(document, object, old, cJSON_Duplicate(change, true));
    cJSON *list = find_or_add_list(object, change->string);
    if (!old) document->n_bytes += measure(list);
    return change_list(document, list, change, err);
}

static bool change_object(JsonDocument *document, cJSON *object, const cJSON *changes, Error *err) {
    for (const cJSON *change = changes->child; change; change = change->next)
        if (!change_member(document, object, change, err))
            return error_wrap(err, "%.100s", change->string);
    return true;
}

bool json_document_change(JsonDocument *document, const cJSON *changes, Error *err) {
    if (!cJSON_IsObject(changes) || !cJSON_IsObject(document->json))
        return error_set(err, "the changes, and what they apply to, must be objects");
    return change_object(document, document->json, changes, err);
}
