#include "engine/text/tokenizer_files.h"

static const char QWEN_PRE_TOKENIZER[] =
    "{\"type\": \"Sequence\", \"pretokenizers\": [{\"type\": \"Split\", \"behavior\": \"Isolated\","
    "\"pattern\": {}}, {\"type\": \"ByteLevel\", \"use_regex\": false}]}";
static const char QWEN_PATTERN[] =
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}"
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+";

const char *tokenizer_config_token(const cJSON *config, const char *key, const char *fallback) {
    return json_string(config, key, json_string(json_get(config, key), "content", fallback));
}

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

static void rebuild_qwen(cJSON *json, const cJSON *config) {
    replace(json, "normalizer", "{\"type\": \"NFC\"}");
    cJSON *sequence = replace(json, "pre_tokenizer", QWEN_PRE_TOKENIZER);
    cJSON *split = cJSON_GetObjectItem(sequence, "pretokenizers")->child;
    cJSON_AddStringToObject(cJSON_GetObjectItem(split, "pattern"), "Regex", QWEN_PATTERN);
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

/* The class that AutoTokenizer picks. It overrules the one that a qwen2 folder names. */
static const char *class_name(const cJSON *config, const cJSON *model_config) {
    const char *model_type = json_string(model_config, "model_type", "");
    if (text_equal(model_type, "qwen2")) return "Qwen2Tokenizer";
    const char *by_model = text_equal(model_type, "qwen3")  ? "Qwen2Tokenizer"
                           : text_equal(model_type, "bert") ? "BertTokenizer"
                                                            : "";
    return json_string(config, "tokenizer_class", by_model);
}

bool tokenizer_files_read(cJSON **out, const char *model_dir, const cJSON *config, Error *err) {
    *out = NULL;
    cJSON *model_config = NULL;
    bool ok = json_read_optional(&model_config, model_dir, "config.json", err) &&
              json_read_in(out, model_dir, "tokenizer.json", err);
    if (ok && cJSON_IsObject(json_get(*out, "model"))) {
        const char *name = class_name(config, model_config);
        if (text_starts_with(name, "Qwen2Tokenizer")) rebuild_qwen(*out, config);
        if (text_starts_with(name, "GPT2Tokenizer")) rebuild_gpt2(*out, config);
        if (text_starts_with(name, "BertTokenizer")) rebuild_bert(*out, config);
    }
    cJSON_Delete(model_config);
    return ok;
}
