#include "tools/twinroll/shared/job.h"

#include <stdio.h>

#include "engine/base/files.h"
#include "engine/cluster/devices.h"
#include "engine/text/jinja/jinja.h"

enum { MAX_SEQUENCES = 64 };

static bool read_options(Settings *settings, const Args *args, Error *err) {
    return args_apply(settings, args, 0, err) && args_find_adapter(settings, err) &&
           (*settings->engine.policy.model || error_set(err, "--model is needed"));
}

static bool add_line(void *user, const cJSON *json, size_t number, Error *err) {
    (void)err;
    Job *job = user;
    VEC_PUSH(&job->lines, (Line){.json = cJSON_Duplicate(json, true), .number = number});
    return true;
}

static bool read_lines(Job *job, Error *err) {
    Text input = {0};
    bool ok = file_read_stream(&input, stdin, "stdin", JSON_MAX_FILE_BYTES, err) &&
              json_lines_parse(&input, "stdin", add_line, job, err);
    const char *source = input.items;
    for (size_t i = 0; i < job->lines.n; i++)
        source = jinja_keep_number_literals(job->lines.items[i].json, source);
    VEC_FREE(&input);
    return ok;
}

void job_init(Job *job) {
    *job = (Job){0};
    settings_init(&job->settings);
}

bool job_open(Job *job, const Args *args, Error *err) {
    return read_options(&job->settings, args, err) && read_lines(job, err);
}

static bool tokenize_messages(Job *job, Ids *ids, const cJSON *messages, const cJSON *tools,
                              Error *err) {
    Vocabulary *vocabulary = &job->vocabulary;
    if (!vocabulary->chat &&
        !vocabulary_open_chat(vocabulary, &job->settings.engine.policy.chat, err))
        return false;
    const cJSON *last = cJSON_GetArrayItem(messages, cJSON_GetArraySize(messages) - 1);
    bool open_reply = !text_equal(json_string(last, "role", ""), "assistant");
    return chat_encode_json(vocabulary->chat, ids, messages, tools, open_reply, err);
}

static bool tokenize_line(Job *job, Line *line, Error *err) {
    const char *text = json_string(line->json, "text", NULL);
    const cJSON *messages = json_get(line->json, "messages"),
                *tools = json_get(line->json, "tools");
    if (tools && !messages) return error_set(err, "\"tools\" needs a \"messages\" list beside it");
    if (text && !messages)
        return tokenizer_encode(job->vocabulary.tokenizer, &line->ids, text, err);
    if (!text && messages && cJSON_IsArray(messages))
        return tokenize_messages(job, &line->ids, messages, tools, err);
    return error_set(err,
                     "expected an object with either a \"text\" string or a \"messages\" list");
}

bool job_tokenize(Job *job, Error *err) {
    if (!vocabulary_open(&job->vocabulary, job->settings.engine.policy.model, err)) return false;
    for (size_t i = 0; i < job->lines.n; i++) {
        Line *line = &job->lines.items[i];
        if (!tokenize_line(job, line, err)) return error_wrap(err, "stdin, line %zu", line->number);
        job->max_ids = MAX(job->max_ids, line->ids.n);
    }
    return true;
}

static bool check_lengths(const Job *job, Error *err) {
    const Decoder *decoder = job->engine->policy.decoder;
    for (size_t i = 0; decoder && i < job->lines.n; i++) {
        const Line *line = &job->lines.items[i];
        if (line->ids.n > (size_t)decoder->n_positions)
            return error_set(err, "stdin, line %zu: %zu tokens, but %s has only %d positions",
                             line->number, line->ids.n, decoder->name, decoder->n_positions);
    }
    return true;
}

bool job_load(Job *job, EngineUse use, int n_new_tokens, Error *err) {
    const EngineOptions *options = &job->settings.engine;
    use.vocabulary = &job->vocabulary;
    use.n_positions = (int)MIN(MAX(job->max_ids + (size_t)n_new_tokens, 1), (size_t)INT32_MAX);
    use.n_sequences = (int)MIN(MAX(job->lines.n, 1), MAX_SEQUENCES);
    return device_open(&job->device, NULL, &options->device, err) &&
           engine_open(&job->engine, job->device, options, use, err) && check_lengths(job, err) &&
           engine_plan(job->engine, err) && engine_load(job->engine, err);
}

void job_close(Job *job) {
    engine_destroy(job->engine);
    if (job->device) job->device->close(job->device);
    vocabulary_close(&job->vocabulary);
    for (size_t i = 0; i < job->lines.n; i++) {
        cJSON_Delete(job->lines.items[i].json);
        VEC_FREE(&job->lines.items[i].ids);
    }
    VEC_FREE(&job->lines);
    settings_free(&job->settings);
}

bool job_print(const char *key1, cJSON *value1, const char *key2, cJSON *value2, Error *err) {
    cJSON *json = cJSON_CreateObject();
    cJSON_AddItemToObject(json, key1, value1);
    if (key2) cJSON_AddItemToObject(json, key2, value2);
    bool ok = print_json_line(json, err);
    cJSON_Delete(json);
    return ok;
}

cJSON *json_from_ids(const Ids *ids) {
    return ids->n ? cJSON_CreateIntArray(ids->items, (int)ids->n) : cJSON_CreateArray();
}
