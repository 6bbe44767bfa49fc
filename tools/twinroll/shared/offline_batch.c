#include "tools/twinroll/shared/offline_batch.h"

#include <stdio.h>

#include "engine/base/files.h"
#include "engine/cluster/devices.h"

enum { MAX_SEQUENCES = 64 };

static bool read_options(Settings *settings, const Args *args, Error *err) {
    return args_apply(settings, args, 0, err) && args_find_adapter(settings, err) &&
           (*settings->engine.policy.model || error_set(err, "--model is needed"));
}

static bool add_line(void *user, const cJSON *json, size_t number, Error *err) {
    (void)err;
    OfflineBatch *batch = user;
    VEC_PUSH(&batch->lines, (InputLine){.json = cJSON_Duplicate(json, true), .number = number});
    return true;
}

static bool read_lines(OfflineBatch *batch, Error *err) {
    AUTO_FREE Text input = {0};
    bool ok = file_read_stream(&input, stdin, "stdin", JSON_MAX_FILE_BYTES, err) &&
              json_lines_parse(&input, "stdin", add_line, batch, err);
    const char *source = input.items;
    for (size_t i = 0; i < batch->lines.n; i++)
        source = json_keep_number_literals(batch->lines.items[i].json, source);
    return ok;
}

void offline_init(OfflineBatch *batch) {
    *batch = (OfflineBatch){0};
    settings_init(&batch->settings);
}

bool offline_open(OfflineBatch *batch, const Args *args, Error *err) {
    return read_options(&batch->settings, args, err) && read_lines(batch, err);
}

static bool tokenize_messages(OfflineBatch *batch, Ids *ids, const cJSON *messages,
                              const cJSON *tools, Error *err) {
    Vocabulary *vocabulary = &batch->vocabulary;
    if (!vocabulary->chat &&
        !vocabulary_open_chat(vocabulary, batch->settings.engine.policy.lora_init,
                              &batch->settings.engine.policy.chat, err))
        return false;
    const cJSON *last = cJSON_GetArrayItem(messages, cJSON_GetArraySize(messages) - 1);
    bool open_reply = !text_equal(json_string(last, "role", ""), "assistant");
    return chat_encode_json(vocabulary->chat, ids, messages, tools, open_reply, err);
}

static bool tokenize_line(OfflineBatch *batch, InputLine *line, Error *err) {
    const char *text = json_string(line->json, "text", NULL);
    const cJSON *messages = json_get(line->json, "messages"),
                *tools = json_get(line->json, "tools");
    if (tools && !messages) return error_set(err, "\"tools\" needs a \"messages\" list beside it");
    if (text && !messages)
        return tokenizer_encode(batch->vocabulary.tokenizer, &line->ids, text, err);
    if (!text && messages && cJSON_IsArray(messages))
        return tokenize_messages(batch, &line->ids, messages, tools, err);
    return error_set(err,
                     "expected an object with either a \"text\" string or a \"messages\" list");
}

bool offline_tokenize(OfflineBatch *batch, Error *err) {
    if (!vocabulary_open(&batch->vocabulary, batch->settings.engine.policy.model, err))
        return false;
    for (size_t i = 0; i < batch->lines.n; i++) {
        InputLine *line = &batch->lines.items[i];
        if (!tokenize_line(batch, line, err))
            return error_wrap(err, "stdin, line %zu", line->number);
        batch->max_ids = MAX(batch->max_ids, line->ids.n);
    }
    return true;
}

static bool check_lengths(const OfflineBatch *batch, Error *err) {
    const Decoder *decoder = batch->engine->policy.decoder;
    for (size_t i = 0; decoder && i < batch->lines.n; i++) {
        const InputLine *line = &batch->lines.items[i];
        if (line->ids.n > (size_t)decoder->n_positions)
            return error_set(err, "stdin, line %zu: %zu tokens, but %s has only %d positions",
                             line->number, line->ids.n, decoder->name, decoder->n_positions);
    }
    return true;
}

bool offline_load(OfflineBatch *batch, EngineUse use, int n_new_tokens, Error *err) {
    const EngineOptions *options = &batch->settings.engine;
    use.vocabulary = &batch->vocabulary;
    use.n_positions = (int)MIN(MAX(batch->max_ids + (size_t)n_new_tokens, 1), (size_t)INT32_MAX);
    use.n_sequences = (int)MIN(MAX(batch->lines.n, 1), MAX_SEQUENCES);
    return device_open(&batch->device, NULL, &options->device, err) &&
           engine_open(&batch->engine, batch->device, options, use, err) &&
           check_lengths(batch, err) && engine_plan(batch->engine, err) &&
           engine_load(batch->engine, err);
}

void offline_close(OfflineBatch *batch) {
    engine_destroy(batch->engine);
    if (batch->device) batch->device->close(batch->device);
    vocabulary_close(&batch->vocabulary);
    for (size_t i = 0; i < batch->lines.n; i++) {
        cJSON_Delete(batch->lines.items[i].json);
        VEC_FREE(&batch->lines.items[i].ids);
    }
    VEC_FREE(&batch->lines);
    settings_free(&batch->settings);
}

bool offline_print(const char *key1, cJSON *value1, const char *key2, cJSON *value2, Error *err) {
    AUTO_JSON cJSON *json = cJSON_CreateObject();
    cJSON_AddItemToObject(json, key1, value1);
    if (key2) cJSON_AddItemToObject(json, key2, value2);
    return print_json_line(json, err);
}

cJSON *json_from_ids(const Ids *ids) {
    return ids->n ? cJSON_CreateIntArray(ids->items, (int)ids->n) : cJSON_CreateArray();
}
