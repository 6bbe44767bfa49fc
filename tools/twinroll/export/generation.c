#include "tools/twinroll/export/generation.h"

/* Takes the value. A file that the folder lacks stays absent. */
static bool set_in_file(const char *folder, const char *name, const char *key, cJSON *value,
                        Error *err) {
    cJSON *json = NULL;
    bool ok = json_read_optional(&json, folder, name, err);
    if (cJSON_IsObject(json) && !cJSON_Compare(json_get(json, key), value, true)) {
        cJSON_DeleteItemFromObjectCaseSensitive(json, key);
        cJSON_AddItemReferenceToObject(json, key, value);
        ok = json_write_in(folder, name, json, err);
    }
    cJSON_Delete(json);
    cJSON_Delete(value);
    return ok;
}

/* Servers and converters take the end of a sequence from one or another of these. */
static bool name_end_of_turn(const char *folder, const Vocabulary *vocabulary, Error *err) {
    int32_t id = chat_end_of_turn(vocabulary->chat);
    Text token = {0};
    tokenizer_decode(vocabulary->tokenizer, &token, &id, 1);
    bool ok = set_in_file(folder, "config.json", "eos_token_id", cJSON_CreateNumber(id), err) &&
              set_in_file(folder, "tokenizer_config.json", "eos_token",
                          cJSON_CreateString(token.items), err) &&
              set_in_file(folder, "special_tokens_map.json", "eos_token",
                          cJSON_CreateString(token.items), err);
    VEC_FREE(&token);
    return ok;
}

static void add_stops(cJSON *config, const Vocabulary *vocabulary) {
    int32_t end = chat_end_of_turn(vocabulary->chat);
    cJSON *ids = cJSON_CreateIntArray(&end, 1);
    cJSON_AddItemToObject(config, "eos_token_id", ids);
    for (size_t i = 0; i < vocabulary->stop_ids.n; i++)
        if (vocabulary->stop_ids.items[i] != end)
            cJSON_AddItemToArray(ids, cJSON_CreateNumber(vocabulary->stop_ids.items[i]));
}

/* Left unset, top_k is 50. Stop strings are not here, since `generate` would then fail unless it is
 * given the tokenizer. */
static void add_sampling(cJSON *config, const Trained *trained, int n_rows) {
    const Settings *settings = &trained->settings;
    cJSON_AddNumberToObject(config, "max_new_tokens", settings->engine.rollout.max_response_tokens);
    cJSON_AddBoolToObject(config, "do_sample", settings->engine.eval.temperature > 0);
    if (settings->engine.eval.temperature > 0) {
        cJSON_AddNumberToObject(config, "temperature", settings->engine.eval.temperature);
        cJSON_AddNumberToObject(config, "top_k", 0);
    }
    int n_tokens = tokenizer_size(trained->policy.vocabulary.tokenizer);
    cJSON *padding = n_tokens < n_rows ? cJSON_AddArrayToObject(config, "suppress_tokens") : NULL;
    for (int id = n_tokens; id < n_rows; id++)
        cJSON_AddItemToArray(padding, cJSON_CreateNumber(id));
}

bool generation_write(const char *folder, const Trained *trained, Error *err) {
    int n_rows = trained->policy.decoder->shape.n_vocab;
    static const char NAME[] = "generation_config.json";
    static const char *const KEPT[] = {"bos_token_id", "pad_token_id"};
    cJSON *base = NULL, *config = cJSON_CreateObject();
    bool ok = json_read_optional(&base, trained->policy.vocabulary.folder, NAME, err);
    for (size_t i = 0; i < COUNT_OF(KEPT); i++)
        if (json_is_integer(json_get(base, KEPT[i]), 0, n_rows - 1))
            cJSON_AddNumberToObject(config, KEPT[i], json_number(base, KEPT[i], 0));
    add_stops(config, &trained->policy.vocabulary);
    add_sampling(config, trained, n_rows);
    ok = ok && json_write_in(folder, NAME, config, err) &&
         name_end_of_turn(folder, &trained->policy.vocabulary, err);
    cJSON_Delete(config);
    cJSON_Delete(base);
    return ok;
}
