#include "engine/text/tokenizer/tokens.h"

#include <assert.h>

enum { MAX_CONTENT_BYTES = 1024 };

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
    text_add_bytes(&table->pieces, "", 1);
    cJSON_ArrayForEach (entry, vocab) {
        size_t n_bytes = strlen(entry->string);
        string_map_put(&table->ids, entry->string, n_bytes, entry->valueint);
        table->offsets[entry->valueint] = table->pieces.n;
        text_add_bytes(&table->pieces, entry->string, n_bytes + 1);
    }
    return true;
}

void token_table_free(TokenTable *table) {
    string_map_free(&table->ids);
    VEC_FREE(&table->pieces);
    free(table->offsets);
}

int32_t token_table_id(const TokenTable *table, Slice piece) {
    return (int32_t)string_map_get(&table->ids, piece.bytes, piece.n);
}

Slice token_table_piece(const TokenTable *table, int32_t id) {
    if (id < 0 || (size_t)id >= table->n_ids) return slice_of("");
    return slice_of(table->pieces.items + table->offsets[id]);
}

const char *const SPECIAL_TOKEN_KEYS[] = {"bos_token", "eos_token", "unk_token",  "sep_token",
                                          "pad_token", "cls_token", "mask_token", NULL};

const char *tokenizer_config_token(const cJSON *config, const char *key, const char *fallback) {
    return json_string(config, key, json_string(json_get(config, key), "content", fallback));
}

/* Takes the flags from `json`; without it the token is a special one. An earlier token of the
 * same content keeps only its id. */
static void put_token(AddedTokens *added, const char *content, int32_t id, const cJSON *json) {
    bool special = !json || json_bool(json, "special", false);
    AddedToken token = {
        .content = alloc_string(content),
        .id = id,
        .control = special || (text_starts_with(content, "<") && text_ends_with(content, ">")),
        .normalized = json_bool(json, "normalized", !special),
        .strips_left = json_bool(json, "lstrip", false),
        .strips_right = json_bool(json, "rstrip", false),
    };
    int64_t index = string_map_get(&added->by_content, content, strlen(content));
    if (index < 0) {
        index = (int64_t)added->tokens.n;
        VEC_PUSH(&added->tokens, token);
    } else {
        assert((size_t)index < added->tokens.n && added->tokens.items);
        AddedToken *earlier = &added->tokens.items[index];
        token.id = earlier->id;
        free(earlier->content);
        *earlier = token;
    }
    string_map_put(&added->by_content, content, strlen(content), index);
    string_map_put(&added->by_id, (const char *)&token.id, sizeof token.id, index);
}

static bool read_token(AddedTokens *added, const cJSON *json, const cJSON *id, Error *err) {
    const char *content = json_string(json, "content", "");
    if (!*content || !json_is_integer(id, 0, MAX_TOKEN_ID))
        return error_set(err, "the added token \"%s\" needs content and an id from 0 to %d",
                         content, MAX_TOKEN_ID);
    if (strlen(content) > MAX_CONTENT_BYTES)
        return error_set(err, "the added token %d has more than %d bytes", id->valueint,
                         MAX_CONTENT_BYTES);
    if (json_bool(json, "single_word", false))
        return error_set(err, "the added token \"%s\": single_word is not supported", content);
    put_token(added, content, id->valueint, json);
    return true;
}

static bool read_config(AddedTokens *added, const cJSON *config, const TokenTable *table,
                        Error *err) {
    const cJSON *json, *by_id = json_get(config, "added_tokens_decoder");
    cJSON_ArrayForEach (json, by_id) {
        AUTO_JSON cJSON *id = cJSON_Parse(json->string);
        bool ok = read_token(added, json, id, err);
        if (!ok) return error_wrap(err, "added_tokens_decoder");
    }
    for (const char *const *key = SPECIAL_TOKEN_KEYS; *key; key++) {
        Slice content = slice_of(tokenizer_config_token(config, *key, ""));
        int32_t id = token_table_id(table, content);
        if (content.n > 0 && id >= 0 && !added_tokens_by_content(added, content))
            put_token(added, content.bytes, id, NULL);
    }
    return true;
}

static int compare_patterns(const void *left, const void *right) {
    const AddedToken *a = *(const AddedToken *const *)left, *b = *(const AddedToken *const *)right;
    int order = strcmp(a->pattern, b->pattern);
    return order ? order : COMPARE(a, b);
}

bool added_tokens_load(AddedTokens *added, const cJSON *list, const cJSON *config,
                       const TokenTable *table, const Normalizer *normalizer, Error *err) {
    if (list && !cJSON_IsArray(list)) return error_set(err, "added_tokens is not a list");
    const cJSON *json;
    cJSON_ArrayForEach (json, list) {
        if (!read_token(added, json, json_get(json, "id"), err)) return false;
    }
    if (!read_config(added, config, table, err)) return false;

    AUTO_FREE Text buffer = {0};
    added->sorted = NEW_ARRAY(const AddedToken *, added->tokens.n);
    for (size_t i = 0; i < added->tokens.n; i++) {
        AddedToken *token = &added->tokens.items[i];
        Slice pattern = slice_of(token->content);
        if (token->normalized) pattern = normalizer_apply(normalizer, &buffer, pattern);
        token->pattern = text_format("%.*s", (int)pattern.n, pattern.bytes);
        added->first_bytes[(uint8_t)token->pattern[0]] = true;
        added->any_plain = added->any_plain || !token->control;
        added->sorted[i] = token;
    }
    qsort(added->sorted, added->tokens.n, sizeof *added->sorted, compare_patterns);
    return true;
}

void added_tokens_free(AddedTokens *added) {
    for (size_t i = 0; i < added->tokens.n; i++) {
        free(added->tokens.items[i].content);
        free(added->tokens.items[i].pattern);
    }
    VEC_FREE(&added->tokens);
    free(added->sorted);
    string_map_free(&added->by_content);
    string_map_free(&added->by_id);
}

const AddedToken *added_tokens_by_content(const AddedTokens *added, Slice content) {
    int64_t index = string_map_get(&added->by_content, content.bytes, content.n);
    return index < 0 ? NULL : &added->tokens.items[index];
}

const AddedToken *added_tokens_by_id(const AddedTokens *added, int32_t id) {
    int64_t index = string_map_get(&added->by_id, (const char *)&id, sizeof id);
    return index < 0 ? NULL : &added->tokens.items[index];
}

/* The first of the sorted tokens in [low, high) whose pattern has at least `byte` at `offset`. */
static size_t bisect(const AddedTokens *added, size_t low, size_t high, size_t offset, int byte) {
    while (low < high) {
        size_t middle = (low + high) / 2;
        if ((uint8_t)added->sorted[middle]->pattern[offset] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static const AddedToken *longest_at_start(const AddedTokens *added, Slice text, bool normalized,
                                          ControlPlaces controls) {
    const AddedToken *longest = NULL;
    size_t low = 0, high = added->tokens.n; /* those that start with the text's first n bytes */
    bool marked = controls.marks;
    for (size_t n = 0; n < text.n && low < high; n++) {
        marked = marked && controls.marks[text.bytes + n - controls.text];
        low = bisect(added, low, high, n, (uint8_t)text.bytes[n]);
        high = bisect(added, low, high, n, (uint8_t)text.bytes[n] + 1);
        for (size_t i = low; i < high && !added->sorted[i]->pattern[n + 1]; i++) {
            const AddedToken *token = added->sorted[i];
            if (token->control && !controls.anywhere ? !marked : token->normalized != normalized)
                continue;
            longest = token;
            break;
        }
    }
    return longest;
}

const AddedToken *added_tokens_take(const AddedTokens *added, Slice *before, Slice *rest,
                                    bool normalized, ControlPlaces controls) {
    Slice text = *rest;
    bool searches = controls.anywhere || controls.marks || added->any_plain;
    for (size_t at = 0; searches && at < text.n; at++) {
        if (!added->first_bytes[(uint8_t)text.bytes[at]]) continue;
        const AddedToken *token =
            longest_at_start(added, slice_from(text, at), normalized, controls);
        if (!token) continue;
        *before = slice_before(text, at);
        *rest = slice_from(text, at + strlen(token->pattern));
        if (token->strips_left) *before = slice_trim_end(*before, is_white_space);
        if (token->strips_right) *rest = slice_trim_start(*rest, is_white_space);
        return token;
    }
    *before = text;
    *rest = slice_from(text, text.n);
    return NULL;
}
