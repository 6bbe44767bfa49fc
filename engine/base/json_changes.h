/* json_changes.h: changes to a JSON object that holds long lists, which cost their own size to
 * write and to apply, whatever the size of the lists.
 *
 * Changes are an object. A member that is no object replaces the member of that name. One that is
 * an object changes the list of that name, whose items are told apart by a string:
 *
 *     {"by": "name", "remove": ["a"], "put": [{"name": "b"}], "append": [...], "edit": [...]}
 *
 * These apply in that order, and all but "by" may be missing. */
#ifndef BASE_JSON_CHANGES_H
#define BASE_JSON_CHANGES_H
#include "engine/base/json.h"
#include "engine/base/string_map.h"

/* Each adds the item at the end of the list, unless the list has one of that name. */
typedef enum {
    ITEM_PUT,    /* takes its place */
    ITEM_APPEND, /* removes it first */
    ITEM_EDIT,   /* is changes to it. An item that holds lists can change in no other way */
    N_ITEM_CHANGES
} ItemChange;

/* Each returns what it adds, borrowed: the changes to one list, and an empty item to fill. */
cJSON *json_changes_add_list(cJSON *changes, const char *name, const char *by);
cJSON *json_changes_add_item(cJSON *list_changes, ItemChange change);
/* The list need not have the item. */
void json_changes_add_removal(cJSON *list_changes, const char *name);

/* An object, with an index of the lists that have changed. All zeros is none. */
typedef struct {
    cJSON *json;
    size_t n_bytes; /* roughly, as text. Equal objects have equal sizes */
    StringMap slot_by_name;
    VEC(cJSON *) slots;
} JsonDocument;

/* Takes over `json`, which may be NULL, in place of what the document held. */
void json_document_set(JsonDocument *document, cJSON *json);
/* A failure leaves some of the changes applied. */
bool json_document_change(JsonDocument *document, const cJSON *changes, Error *err);
void json_document_free(JsonDocument *document);

#endif
