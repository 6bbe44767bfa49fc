#include "engine/text/tokenizer.h"

#include "engine/text/action_syntax.h"
#include "engine/text/tokenizer/bpe.h"
#include "engine/text/tokenizer/pre_tokenizer.h"
#include "engine/text/tokenizer/tokens.h"
#include "engine/text/tokenizer/wordpiece.h"

/* Keeps a word's positions within 32 bits, even after normalizing. */
enum { MAX_TEXT_BYTES = 256 << 20 };
enum { MAX_FRAME_TOKENS = 64 };

struct Tokenizer {
    TokenTable table;
    AddedTokens added;
    Normalizer normalizer;
    PreTokenizer *pre_tokenizer;
    Bpe *bpe; /* exactly one of these two */
    WordPiece *wordpiece;
    Ids opening, closing; /* what the post-processor puts around a text */
    int size;
    const char *forced_class;
    Text normalized;
    Slices words;
};

static const char QWEN_PRE_TOKENIZER[] =
    "{\"type\": \"Sequence\", \"pretokenizers\": [{\"type\": \"Split\", \"behavior\": \"Isolated\","
    "\"pattern\": {}}, {\"type\": \"ByteLevel\", \"use_regex\": false}]}";
#define QWEN_PATTERN(word, letters)                                                                \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?" word "+|\\p{N}"                          \
    "| ?[^\\s" letters "\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
static const char QWEN2_PATTERN[] = QWEN_PATTERN("\\p{L}", "\\p{L}");
static const char QWEN3_5_PATTERN[] = QWEN_PATTERN("[\\p{L}\\p{M}]", "\\p{L}\\p{M}");

/* Sets a member to a JSON literal, and returns the new value. */
static cJSON *replace(cJSON *object, const char *key, const char *literal) {
    cJSON *value = cJSON_Parse(literal);
    cJSON_DeleteItemFromObjectCaseSensitive(object, key);
    cJSON_AddItemToObject(object, key, value);
    return value;
}

static void copy_flag(cJSON *to, const char *to_key, const cJSON *from, const char *from_key) {
    const cJSON *flag = json_get(from, from_key);
    if (cJSON_IsBool(flag)) cJSON_AddBoolToObject(to, to_key, cJSON_IsTrue(flag));
}

static void reset_bpe(cJSON *model) {
    static const char *const options[] = {"dropout", "unk_token", "byte_fallback", "ignore_merges"};
    for (size_t i = 0; i < COUNT_OF(options); i++) replace(model, options[i], "null");
}

static void rebuild_qwen(cJSON *json, const cJSON *config, const char *pattern) {
    replace(json, "normalizer", "{\"type\": \"NFC\"}");
    cJSON *sequence = replace(json, "pre_tokenizer", QWEN_PRE_TOKENIZER);
    cJSON *split = cJSON_GetObjectItem(sequence, "pretokenizers")->child;
    cJSON_AddStringToObject(cJSON_GetObjectItem(split, "pattern"), "Regex", pattern);
    copy_flag(split->next, "add_prefix_space", config, "add_prefix_space");
    reset_bpe(cJSON_GetObjectItemCaseSensitive(json, "model"));
}

static void rebuild_gpt2(cJSON *json, const cJSON *config) {
    replace(json, "normalizer", "null");
    cJSON *byte_level = replace(json, "pre_tokenizer", "{\"type\": \"ByteLevel\"}");
    copy_flag(byte_level, "add_prefix_space", config, "add_prefix_space");
    reset_bpe(cJSON_GetObjectItemCaseSensitive(json, "model"));
}

static void rebuild_bert(cJSON *json, const cJSON *config) {
    cJSON *normalizer = replace(json, "normalizer", "{\"type\": \"BertNormalizer\"}");
    copy_flag(normalizer, "lowercase", config, "do_lower_case");
    copy_flag(normalizer, "strip_accents", config, "strip_accents");
    copy_flag(normalizer, "handle_chinese_chars", config, "tokenize_chinese_chars");
    replace(json, "pre_tokenizer", "{\"type\": \"BertPreTokenizer\"}");
}

/* For these families, AutoTokenizer overrules the class that a folder names. */
static const char *find_forced_class(const char *model_type) {
    return text_equal(model_type, "qwen2")     ? "Qwen2Tokenizer"
           : text_equal(model_type, "qwen3_5") ? "Qwen3_5Tokenizer"
                                               : NULL;
}

static const char *find_named_class(const cJSON *config, const char *model_type) {
    const char *by_model = text_equal(model_type, "qwen3")          ? "Qwen2Tokenizer"
                           : text_equal(model_type, "qwen3_5_text") ? "Qwen3_5Tokenizer"
                           : text_equal(model_type, "bert")         ? "BertTokenizer"
                                                                    : "";
    return json_string(config, "tokenizer_class", by_model);
}

/* Reads tokenizer.json. transformers' classes for Qwen, GPT-2 and BERT keep only the file's tokens
 * and build the rest anew, and so the same parts are replaced here. That matters for SmolLM2,
 * whose class drops the file's Digits step. `config` is tokenizer_config.json, or NULL. */
static bool read_tokenizer_json(cJSON **out, const char **forced_class, const char *model_dir,
                                const cJSON *config, Error *err) {
    *out = NULL;
    AUTO_JSON cJSON *model_config = NULL;
    bool ok = json_read_optional(&model_config, model_dir, "config.json", err) &&
              json_read_in(out, model_dir, "tokenizer.json", err);
    if (ok && cJSON_IsObject(json_get(*out, "model"))) {
        const char *model_type = json_string(model_config, "model_type", "");
        *forced_class = find_forced_class(model_type);
        const char *name = *forced_class ? *forced_class : find_named_class(config, model_type);
        if (text_starts_with(name, "Qwen2Tokenizer")) rebuild_qwen(*out, config, QWEN2_PATTERN);
        if (text_starts_with(name, "Qwen3_5Tokenizer")) rebuild_qwen(*out, config, QWEN3_5_PATTERN);
        if (text_starts_with(name, "GPT2Tokenizer")) rebuild_gpt2(*out, config);
        if (text_starts_with(name, "BertTokenizer")) rebuild_bert(*out, config);
    }
    return ok;
}

static bool load_model(Tokenizer *tokenizer, const cJSON *model, Error *err) {
    const char *type = json_string(model, "type", "");
    bool is_bpe = text_equal(type, "BPE");
    if (!is_bpe && !text_equal(type, "WordPiece"))
        return error_set(err, "the model type \"%s\" is not supported", type);
    if (is_bpe != pre_tokenizer_is_byte_level(tokenizer->pre_tokenizer))
        return error_set(err, "%s %s ByteLevel is not supported", type,
                         is_bpe ? "without" : "with");
    if (!token_table_load(&tokenizer->table, json_get(model, "vocab"), err)) return false;
    return is_bpe ? bpe_create(&tokenizer->bpe, model, &tokenizer->table, err)
                  : wordpiece_create(&tokenizer->wordpiece, model, &tokenizer->table, err);
}

static bool frame_is_too_long(Error *err) {
    return error_set(err, "post_processor puts more than %d tokens around a text",
                     MAX_FRAME_TOKENS);
}

static bool load_frame(Tokenizer *tokenizer, const cJSON *json, Error *err) {
    if (tokenizer->opening.n + tokenizer->closing.n > 0)
        return error_set(err, "more than one TemplateProcessing is not supported");
    int n_texts = 0;
    const cJSON *piece, *pieces = json_get(json, "single");
    if (cJSON_GetArraySize(pieces) > MAX_FRAME_TOKENS + 1) return frame_is_too_long(err);
    cJSON_ArrayForEach (piece, pieces) {
        if (json_get(piece, "Sequence")) {
            n_texts++;
            continue;
        }
        const char *name = json_string(json_get(piece, "SpecialToken"), "id", "");
        const cJSON *id, *ids = json_get(json_get(json_get(json, "special_tokens"), name), "ids");
        if (!cJSON_IsArray(ids)) return error_set(err, "post_processor: \"%s\" has no ids", name);
        Ids *side = n_texts == 0 ? &tokenizer->opening : &tokenizer->closing;
        cJSON_ArrayForEach (id, ids) {
            if (!json_is_integer(id, 0, tokenizer->size - 1))
                return error_set(err, "post_processor: an id of \"%s\" is no token's", name);
            if (tokenizer->opening.n + tokenizer->closing.n == MAX_FRAME_TOKENS)
                return frame_is_too_long(err);
            VEC_PUSH(side, id->valueint);
        }
    }
    return n_texts == 1 || error_set(err, "post_processor: \"single\" must hold the text once");
}

static bool load_post_processor(Tokenizer *tokenizer, const cJSON *json, Error *err) {
    const char *type = json_string(json, "type", "");
    if (!json || text_equal(type, "ByteLevel")) return true; /* it only adjusts offsets */
    if (text_equal(type, "TemplateProcessing")) return load_frame(tokenizer, json, err);
    if (!text_equal(type, "Sequence"))
        return error_set(err, "the post-processor \"%s\" is not supported", type);
    const cJSON *part, *parts = json_get(json, "processors");
    cJSON_ArrayForEach (part, parts) {
        if (!load_post_processor(tokenizer, part, err)) return false;
    }
    return true;
}

/* The file's padding and truncation are left out, as tokenizer(text) leaves them out. */
static bool load_pipeline(Tokenizer *tokenizer, const cJSON *json, const cJSON *config,
                          Error *err) {
    if (!normalizer_load(&tokenizer->normalizer, json_get(json, "normalizer"), err) ||
        !pre_tokenizer_create(&tokenizer->pre_tokenizer, json_get(json, "pre_tokenizer"), err) ||
        !load_model(tokenizer, json_get(json, "model"), err) ||
        !added_tokens_load(&tokenizer->added, json_get(json, "added_tokens"), config,
                           &tokenizer->table, &tokenizer->normalizer, err))
        return false;
    tokenizer->size = (int)tokenizer->table.n_ids;
    for (size_t i = 0; i < tokenizer->added.tokens.n; i++)
        tokenizer->size = MAX(tokenizer->size, tokenizer->added.tokens.items[i].id + 1);
    return load_post_processor(tokenizer, json_get(json, "post_processor"), err);
}

bool tokenizer_load(Tokenizer **out, const char *model_dir, Error *err) {
    Tokenizer *tokenizer = NEW(Tokenizer);
    AUTO_JSON cJSON *config = NULL, *json = NULL;
    bool ok = json_read_optional(&config, model_dir, "tokenizer_config.json", err) &&
              read_tokenizer_json(&json, &tokenizer->forced_class, model_dir, config, err) &&
              (load_pipeline(tokenizer, json, config, err) ||
               error_wrap(err, "%s/tokenizer.json", model_dir));
    if (!ok) tokenizer_destroy(tokenizer);
    *out = ok ? tokenizer : NULL;
    return ok;
}

void tokenizer_destroy(Tokenizer *tokenizer) {
    if (!tokenizer) return;
    bpe_destroy(tokenizer->bpe);
    wordpiece_destroy(tokenizer->wordpiece);
    pre_tokenizer_destroy(tokenizer->pre_tokenizer);
    added_tokens_free(&tokenizer->added);
    token_table_free(&tokenizer->table);
    VEC_FREE(&tokenizer->opening);
    VEC_FREE(&tokenizer->closing);
    VEC_FREE(&tokenizer->normalized);
    VEC_FREE(&tokenizer->words);
    free(tokenizer);
}

int tokenizer_size(const Tokenizer *tokenizer) { return tokenizer->size; }

const char *tokenizer_forced_class(const Tokenizer *tokenizer) { return tokenizer->forced_class; }

int32_t tokenizer_control_id(const Tokenizer *tokenizer, const char *content) {
    const AddedToken *token = added_tokens_by_content(&tokenizer->added, slice_of(content));
    return token && !token->strips_left && !token->strips_right ? token->id : -1;
}

bool tokenizer_is_control(const Tokenizer *tokenizer, int32_t id) {
    const AddedToken *token = added_tokens_by_id(&tokenizer->added, id);
    return token && token->control;
}

static bool encode_words(Tokenizer *tokenizer, Ids *ids, Slice text, Error *err) {
    Slices *words = &tokenizer->words;
    words->n = 0;
    if (!pre_tokenizer_split(tokenizer->pre_tokenizer, words, text, err)) return false;
    for (size_t i = 0; i < words->n; i++) {
        if (tokenizer->bpe)
            bpe_encode(tokenizer->bpe, ids, words->items[i]);
        else
            wordpiece_encode(tokenizer->wordpiece, ids, words->items[i]);
    }
    return true;
}

static bool encode_normalized(Tokenizer *tokenizer, Ids *ids, Slice text, bool with_controls,
                              Error *err) {
    Slice before, rest = normalizer_apply(&tokenizer->normalizer, &tokenizer->normalized, text);
    while (rest.n > 0) {
        const AddedToken *token = added_tokens_take(&tokenizer->added, &before, &rest, true,
                                                    (ControlPlaces){.anywhere = with_controls});
        if (!encode_words(tokenizer, ids, before, err)) return false;
        if (token) VEC_PUSH(ids, token->id);
    }
    return true;
}

static bool encode_text(Tokenizer *tokenizer, Ids *ids, const char *text, ControlPlaces controls,
                        Error *err) {
    Slice before, rest = slice_of(text);
    if (rest.n > MAX_TEXT_BYTES)
        return error_set(err, "the text has %zu bytes; the limit is %d", rest.n, MAX_TEXT_BYTES);
    if (!utf8_check(text, err)) return false;
    while (rest.n > 0) {
        const AddedToken *token =
            added_tokens_take(&tokenizer->added, &before, &rest, false, controls);
        if (!encode_normalized(tokenizer, ids, before, controls.anywhere, err)) return false;
        if (token) VEC_PUSH(ids, token->id);
    }
    return true;
}

bool tokenizer_encode(Tokenizer *tokenizer, Ids *ids, const char *text, Error *err) {
    return tokenizer_encode_prefaced(tokenizer, ids, "", text, err);
}

bool tokenizer_encode_prefaced(Tokenizer *tokenizer, Ids *ids, const char *preface,
                               const char *text, Error *err) {
    ids_append(ids, tokenizer->opening.items, tokenizer->opening.n);
    if (*preface && !tokenizer_encode_plain(tokenizer, ids, preface, err)) return false;
    if (!encode_text(tokenizer, ids, text, (ControlPlaces){.anywhere = true}, err)) return false;
    ids_append(ids, tokenizer->closing.items, tokenizer->closing.n);
    return true;
}

bool tokenizer_encode_plain(Tokenizer *tokenizer, Ids *ids, const char *text, Error *err) {
    return encode_text(tokenizer, ids, text, (ControlPlaces){0}, err);
}

bool tokenizer_encode_marked(Tokenizer *tokenizer, Ids *ids, const char *text, const bool *marks,
                             Error *err) {
    return encode_text(tokenizer, ids, text, (ControlPlaces){.text = text, .marks = marks}, err);
}

/* The added token that is spelt <name> or </name> at `at`, or NULL. */
static const AddedToken *find_tag(const Tokenizer *tokenizer, const char *at) {
    size_t length = 1 + strcspn(at + 1, "<>");
    return at[length] == '>' ? added_tokens_by_content(&tokenizer->added, (Slice){at, length + 1})
                             : NULL;
}

static const AddedToken *find_partner(const Tokenizer *tokenizer, const char *tag) {
    AUTO_FREE char *partner =
        tag[1] == '/' ? text_format("<%s", tag + 2) : text_format("</%s", tag + 1);
    bool frames_text = text_equal(tag, "<s>") || text_equal(tag, "</s>");
    return frames_text ? NULL : added_tokens_by_content(&tokenizer->added, slice_of(partner));
}

bool tokenizer_mark_tags(const Tokenizer *tokenizer, bool *marks, const char *text) {
    AUTO(string_map_free) StringMap found = {0};
    for (const char *at = strchr(text, '<'); at; at = strchr(at + 1, '<')) {
        const AddedToken *tag = find_tag(tokenizer, at);
        if (tag) string_map_number(&found, tag->content, strlen(tag->content));
    }
    bool has_tags = false;
    for (const char *at = strchr(text, '<'); at; at = strchr(at + 1, '<')) {
        const AddedToken *tag = find_tag(tokenizer, at),
                         *partner = tag ? find_partner(tokenizer, tag->content) : NULL;
        if (!partner || !(text_equal(tag->content, THOUGHT_CLOSE) ||
                          string_map_get(&found, partner->content, strlen(partner->content)) >= 0))
            continue;
        memset(marks + (at - text), true, strlen(tag->content));
        has_tags = true;
    }
    return has_tags;
}

bool tokenizer_encode_response(Tokenizer *tokenizer, Ids *ids, const char *text, Error *err) {
    AUTO_FREE bool *marks = NEW_ARRAY(bool, strlen(text));
    tokenizer_mark_tags(tokenizer, marks, text);
    return tokenizer_encode_marked(tokenizer, ids, text, marks, err);
}

bool tokenizer_encode_keeping(Tokenizer *tokenizer, Ids *ids, const char *text, const char *kept,
                              size_t max_tokens, Error *err) {
    size_t n_frame = tokenizer->opening.n + tokenizer->closing.n;
    if (max_tokens < n_frame)
        return error_set(err, "a limit of %zu tokens has no room for the %zu put around every text",
                         max_tokens, n_frame);
    ids_append(ids, tokenizer->opening.items, tokenizer->opening.n);
    size_t limit = ids->n + (max_tokens - n_frame), start = ids->n;
    AUTO_FREE Ids tail = {0};
    bool ok = tokenizer_encode_plain(tokenizer, ids, text, err);
    if (ok && ids->n > limit) {
        ok = tokenizer_encode_plain(tokenizer, &tail, kept, err);
        tail.n = MIN(tail.n, limit - start);
        ids->n = limit - tail.n;
        ids_append(ids, tail.items, tail.n);
    }
    ids_append(ids, tokenizer->closing.items, tokenizer->closing.n);
    return ok;
}

bool tokenizer_encode_framed(Tokenizer *tokenizer, Ids *ids, const char *text, size_t max_tokens,
                             Error *err) {
    return tokenizer_encode_keeping(tokenizer, ids, text, "", max_tokens, err);
}

void tokenizer_decode(const Tokenizer *tokenizer, Text *bytes, const int32_t *ids, size_t n_ids) {
    for (size_t i = 0; i < n_ids; i++) {
        const AddedToken *token = added_tokens_by_id(&tokenizer->added, ids[i]);
        Slice piece =
            token ? slice_of(token->content) : token_table_piece(&tokenizer->table, ids[i]);
        if (tokenizer->wordpiece)
            wordpiece_decode(tokenizer->wordpiece, bytes, piece);
        else if (token)
            slice_append(bytes, piece);
        else
            bpe_decode(tokenizer->bpe, bytes, piece);
    }
}
