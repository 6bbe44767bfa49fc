#include "engine/text/token_table.h"

bool token_table_load(TokenTable *table, const cJSON *vocab, Error *err) {
    if (!cJSON_IsObject(vocab) || !vocab->child)
        return error_set(err, "model.vocab is not an object of tokens and their ids");
    const cJSON *entry;
    cJSON_ArrayForEach (entry, vocab) {
        if (!json_is_integer(entry, 0, MAX_TOKEN_ID))
            return error_set(err, "the id of \"%s\" is not a whole number from 0 to %d",
                             entry->string, MAX_TOKEN_ID);
        table->n_ids = MAX(table->n_ids, (size_t)entry->valueint + 1);
    }
    table->offsets = NEW_ARRAY(size_t, table->n_ids);
    text_add_bytes(&table->spellings, "", 1);
    cJSON_ArrayForEach (entry, vocab) {
        size_t n_bytes = strlen(entry->string);
        string_map_put(&table->ids, entry->string, n_bytes, entry->valueint);
        table->offsets[entry->valueint] = table->spellings.n;
        text_add_bytes(&table->spellings, entry->string, n_bytes + 1);
    }
    return true;
}

void token_table_free(TokenTable *table) {
    string_map_free(&table->ids);
    VEC_FREE(&table->spellings);
    free(table->offsets);
}

int32_t token_table_id(const TokenTable *table, Slice spelling) {
    return (int32_t)string_map_get(&table->ids, spelling.bytes, spelling.n);
}

Slice token_table_spelling(const TokenTable *table, int32_t id) {
    if (id < 0 || (size_t)id >= table->n_ids) return slice_of("");
    return slice_of(table->spellings.items + table->offsets[id]);
}
