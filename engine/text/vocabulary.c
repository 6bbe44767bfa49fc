#include "engine/text/vocabulary.h"

bool vocabulary_load(Vocabulary *vocabulary, const cJSON *vocab, Error *err) {
    if (!cJSON_IsObject(vocab) || !vocab->child)
        return error_set(err, "model.vocab is not an object of tokens and their ids");
    const cJSON *entry;
    cJSON_ArrayForEach (entry, vocab) {
        if (!json_is_integer(entry, 0, MAX_TOKEN_ID))
            return error_set(err, "the id of \"%s\" is not a whole number from 0 to %d",
                             entry->string, MAX_TOKEN_ID);
        vocabulary->n_ids = MAX(vocabulary->n_ids, (size_t)entry->valueint + 1);
    }
    vocabulary->offsets = NEW_ARRAY(size_t, vocabulary->n_ids);
    text_add_bytes(&vocabulary->spellings, "", 1);
    cJSON_ArrayForEach (entry, vocab) {
        size_t n_bytes = strlen(entry->string);
        string_map_put(&vocabulary->ids, entry->string, n_bytes, entry->valueint);
        vocabulary->offsets[entry->valueint] = vocabulary->spellings.n;
        text_add_bytes(&vocabulary->spellings, entry->string, n_bytes + 1);
    }
    return true;
}

void vocabulary_free(Vocabulary *vocabulary) {
    string_map_free(&vocabulary->ids);
    VEC_FREE(&vocabulary->spellings);
    free(vocabulary->offsets);
}

int32_t vocabulary_id(const Vocabulary *vocabulary, Slice spelling) {
    return (int32_t)string_map_get(&vocabulary->ids, spelling.bytes, spelling.n);
}

Slice vocabulary_spelling(const Vocabulary *vocabulary, int32_t id) {
    if (id < 0 || (size_t)id >= vocabulary->n_ids) return slice_of("");
    return slice_of(vocabulary->spellings.items + vocabulary->offsets[id]);
}
