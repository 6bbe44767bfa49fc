#include "engine/train/sft.h"

#include "engine/base/files.h"
#include "engine/base/heartbeat.h"
#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/base/records.h"
#include "engine/base/rng.h"
#include "engine/base/string_map.h"
#include "engine/learn/balance.h"
#include "engine/rollout/prompt.h"
#include "engine/run/episode_log.h"
#include "engine/run/run_folder.h"
#include "engine/text/hermes.h"
#include "engine/text/reply.h"
#include "engine/text/tool_calls.h"
#include "engine/train/metrics.h"

typedef struct {
    SftDataset *all;
    const SftOptions *options;
    const char *path;
    bool is_padded;
} Reader;

static void record_free(SftRecord *record) {
    conversation_free(&record->chat);
    episode_free(&record->episode);
    free(record->task_id);
}

static void drop_null_members(cJSON *json) {
    for (cJSON *item = json->child, *next = NULL; item; item = next) {
        next = item->next;
        drop_null_members(item);
        if (cJSON_IsNull(item) && cJSON_IsObject(json))
            cJSON_Delete(cJSON_DetachItemViaPointer(json, item));
    }
}

static bool read_chat(Conversation *chat, const cJSON *json, bool is_padded, Error *err) {
    AUTO_JSON cJSON *unpadded = is_padded ? cJSON_Duplicate(json, true) : NULL;
    if (unpadded) drop_null_members(unpadded);
    if (!conversation_read(chat, unpadded ? unpadded : json, err)) return false;
    hermes_unwrap(chat);
    if (text_equal(json_string(chat->messages->child, "role", ""), "assistant"))
        return error_set(err, "a chat cannot begin with the assistant");
    for (const cJSON *message = chat->messages->child; message; message = message->next)
        if (message_is_trained(message)) return true;
    return error_set(err, "the chat has no message of the assistant to train on");
}

static bool is_wanted(const Episode *episode, const SftOptions *options) {
    if (episode->error || (options->successes_only && !episode->success)) return false;
    for (size_t t = 0; t < episode->turns.n; t++)
        if (episode->turns.items[t].valid) return true;
    return false;
}

static bool read_line(void *user, const cJSON *json, size_t line, Error *err) {
    const Reader *reader = user;
    bool is_chat = json_get(json, "messages") || !json_get(json, "turns");
    if (is_chat && !conversation_is_in(json))
        return error_set(err, "expected a chat, with " CONVERSATION_FORMS
                              "; or an episode, with \"turns\"");
    SftRecord item = {.task_id = alloc_string(json_string(json, "task_id", "")),
                      .path = reader->path,
                      .line = line};
    bool ok = is_chat ? read_chat(&item.chat, json, reader->is_padded, err)
                      : episode_log_read(&item.episode, json, err);
    if (!ok || (!is_chat && !is_wanted(&item.episode, reader->options))) {
        reader->all->n_left_out++;
        record_free(&item);
        return ok;
    }
    VEC_PUSH(&reader->all->items, item);
    reader->all->n_episodes += !is_chat;
    char *text = cJSON_PrintUnformatted(json);
    reader->all->digest = rng_derive_text(reader->all->digest, text);
    cJSON_free(text);
    return true;
}

static bool list_files(Strings *paths, const char *data, Error *err) {
    if (!path_is_folder(data)) {
        strings_add(paths, data);
        return true;
    }
    bool is_run = folder_has(data, RUN_METRICS_FILE) && folder_has(data, RUN_CONFIG_FILE);
    if (is_run && !run_config_check_version(data, err)) return false;
    AUTO_FREE char *folder = is_run ? path_join(data, "episodes") : alloc_string(data);
    return records_list_files(paths, folder, NULL, err);
}

bool sft_dataset_read(SftDataset *dataset, const SftOptions *options, Error *err) {
    const char *data = options->data;
    if (!*data) return error_set(err, "sft.data must name the episodes or chats to learn from");
    if (!list_files(&dataset->paths, data, err)) return error_wrap(err, "sft.data");
    for (size_t i = 0; i < dataset->paths.n; i++) {
        const char *path = dataset->paths.items[i];
        Reader reader = {dataset, options, path, records_are_padded(path)};
        if (!records_read(reader.path, read_line, &reader, err)) return error_wrap(err, "sft.data");
    }
    if (dataset->items.n) return true;
    if (dataset->n_left_out == 0) return error_set(err, "sft.data: %s is empty", data);
    return error_set(err, "sft.data: none of the %zu episodes in %s has a valid turn%s",
                     dataset->n_left_out, data,
                     options->successes_only ? " and was won; see sft.successes_only" : "");
}

void sft_dataset_free(SftDataset *dataset) {
    for (size_t i = 0; i < dataset->items.n; i++) record_free(&dataset->items.items[i]);
    VEC_FREE(&dataset->items);
    strings_free(&dataset->paths);
}

/* A response to train on, and what comes before it. */
typedef struct {
    Ids prompt;
    Response response;
} Pair;

typedef VEC(Pair) Pairs;

static void pairs_free(Pairs *pairs) {
    for (size_t i = 0; i < pairs->n; i++) {
        VEC_FREE(&pairs->items[i].prompt);
        response_free(&pairs->items[i].response);
    }
    VEC_FREE(pairs);
}

static bool add_response(Pair *pair, const Engine *engine, const Ids *ids, Error *err) {
    for (size_t i = 0; i < ids->n; i++) response_add(&pair->response, ids->items[i], 0, 0, NULL, 0);
    size_t n_inputs = pair->prompt.n + ids->n - 1;
    return n_inputs <= (size_t)engine->policy.decoder->n_positions ||
           error_set(err,
                     "it takes %zu tokens, but rollout.max_prompt_tokens + "
                     "rollout.max_response_tokens is %d",
                     n_inputs, engine->policy.decoder->n_positions);
}

static bool encode_response(Pair *pair, const Engine *engine, const char *text, Error *err) {
    AUTO_FREE Ids ids = {0};
    bool ok = tokenizer_encode_response(engine->policy.vocabulary.tokenizer, &ids, text, err);
    VEC_PUSH(&ids, chat_end_of_turn(engine->policy.vocabulary.chat));
    return ok && add_response(pair, engine, &ids, err);
}

static bool encode_chat(Pairs *pairs, const Engine *engine, Conversation *chat, Error *err) {
    const Vocabulary *vocabulary = &engine->policy.vocabulary;
    if (!tool_calls_spell_out(chat, vocabulary->chat, err)) return false;
    size_t number = 1;
    for (const cJSON *message = chat->messages->child; message; message = message->next, number++) {
        if (!message_is_trained(message)) continue;
        VEC_PUSH(pairs, (Pair){0});
        Pair *pair = &VEC_LAST(pairs);
        AUTO_FREE Ids ids = {0};
        if (!reply_encode(vocabulary->chat, vocabulary->tokenizer, &pair->prompt, &ids, chat,
                          message, err) ||
            !add_response(pair, engine, &ids, err))
            return error_wrap(err, "message %zu", number);
    }
    return true;
}

static bool blame_record(const SftRecord *item, Error *err) {
    return error_wrap(err, "%s, %s %zu", item->path, records_unit(item->path), item->line);
}

static bool encode_episode(Pairs *pairs, const RolloutContext *context, Episode *episode,
                           Error *err) {
    Prompter prompter = rollout_context_prompter(context);
    for (size_t t = 0; t < episode->turns.n; t++) {
        if (!episode->turns.items[t].valid) continue;
        VEC_PUSH(pairs, (Pair){0});
        Pair *pair = &VEC_LAST(pairs);
        if (!prompt_render(&prompter, &pair->prompt, &(int){0}, episode, t, false, err) ||
            !encode_response(pair, context->engine, episode->turns.items[t].response, err))
            return error_wrap(err, "turn %zu", t + 1);
    }
    return true;
}

static bool encode(Pairs *pairs, const RolloutContext *context, SftRecord *item, Error *err) {
    heartbeat();
    return (item->chat.messages ? encode_chat(pairs, context->engine, &item->chat, err)
                                : encode_episode(pairs, context, &item->episode, err)) ||
           blame_record(item, err);
}

static size_t count_steps_in_epoch(const SftDataset *dataset, const SftOptions *options) {
    return howmany(dataset->items.n, (size_t)options->batch);
}

/* Each epoch has its own order, which is cut into batches that differ in size by at most one. */
static bool encode_batch(Pairs *pairs, const Sft *self, int number, Error *err) {
    const RolloutContext *context = self->context;
    size_t n = self->dataset->items.n;
    size_t n_steps = count_steps_in_epoch(self->dataset, &context->options->sft);
    size_t epoch = (size_t)(number - 1) / n_steps, step = (size_t)(number - 1) % n_steps;
    uint64_t key = rng_derive(rng_derive_text((uint64_t)context->options->seed, "sft"), epoch);
    AUTO_FREE int32_t *order = NEW_ARRAY(int32_t, n);
    rng_permutation(&(Rng){.key = key}, order, n);
    bool ok = true;
    for (size_t i = step * n / n_steps; ok && i < (step + 1) * n / n_steps; i++)
        ok = !cluster_owns(context->cluster, i) ||
             encode(pairs, context, &self->dataset->items.items[order[i]], err);
    return ok;
}

static bool learn(const RolloutContext *context, const Pairs *pairs, cJSON *metrics, int number,
                  Error *err) {
    const EngineOptions *options = context->options;
    const Learner *learner = &context->engine->learner;
    double lr = schedule_rate(&(ScheduleOptions){.kind = SCHEDULE_LINEAR}, options->sft.lr, number,
                              options->run.steps);

    Examples examples = {0};
    for (const Pair *pair = pairs->items; pair < pairs->items + pairs->n; pair++)
        VEC_PUSH(&examples, example_make(&pair->prompt, &pair->response, LOSS_CROSS_ENTROPY));
    AUTO(received_free) Received received = {0};
    balance_examples(learner, &examples, &received);
    UpdateStats stats = {0};
    bool ok = update_accumulate(learner, &examples, 1, &stats, err) &&
              update_apply(learner, lr, &stats, err);
    VEC_FREE(&examples);
    if (!ok) return false;
    update_collect_stats(learner, &stats);
    metrics_add_mean(metrics, "sft/loss", stats.loss, stats.n_targets);
    metrics_add(metrics, "sft/lr", lr);
    metrics_add(metrics, "tokens/response", (double)stats.n_targets);
    metrics_add(metrics, "tokens/computed", (double)stats.n_nodes);
    metrics_add_mean(metrics, "policy/grad_norm", stats.grad_norm, (size_t)stats.n_updates);
    metrics_add(metrics, "policy/skipped_updates", stats.n_skipped);
    return true;
}

static bool sft_step(Algorithm *algorithm, Text *episodes, cJSON *metrics, int number, Error *err) {
    (void)episodes;
    const Sft *self = (Sft *)algorithm;
    status_show("updating", 0, 0);
    Pairs pairs = {0};
    bool ok = encode_batch(&pairs, self, number, err) &&
              learn(self->context, &pairs, metrics, number, err);
    status_clear();
    pairs_free(&pairs);
    return ok;
}

bool sft_adapt_settings(Config config, const SftOptions *options, const SftDataset *dataset,
                        Error *err) {
    AUTO_FREE char *steps = text_format(
        "run.steps=%zu", (size_t)options->epochs * count_steps_in_epoch(dataset, options));
    AUTO_FREE char *digest = text_format("sft.digest=%016llx", (unsigned long long)dataset->digest);
    const char *overrides[] = {"method=sft", "eval.every=0", "train.kl=0", steps, digest};
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(overrides); i++)
        ok = config_override(config, overrides[i], err) || error_wrap(err, "sft.epochs");
    return ok;
}

static void replace_response(Turn *turn, char *response) {
    free(turn->response);
    turn->response = response;
}

/* Returns the number of responses that it replaced. */
static size_t reword(Episode *episode, const Prompter *prompter) {
    size_t n_reworded = 0;
    for (Turn *turn = episode->turns.items; turn < episode->turns.items + episode->turns.n;
         turn++) {
        if (turn->request) continue;
        bool starts_in_thought = response_request(prompter, turn).rules.starts_in_thought;
        if (starts_in_thought && text_starts_with(turn->response, THOUGHT_OPEN)) {
            const char *rest = turn->response + strlen(THOUGHT_OPEN);
            replace_response(turn, alloc_string(rest + strspn(rest, "\n")));
        }
        Turn read = {.response = turn->response, .actions = turn->actions};
        response_extract_action(prompter, &read);
        AUTO_FREE char *got = text_fold(read.action, strlen(read.action));
        AUTO_FREE char *wanted = text_fold(turn->action, strlen(turn->action));
        if (turn->valid && !(read.valid && text_equal(got, wanted))) {
            AUTO_FREE char *worded = response_word_action(prompter, turn->action);
            replace_response(
                turn,
                text_format("%s%s", starts_in_thought ? "\n" THOUGHT_CLOSE "\n\n" : "", worded));
            n_reworded++;
        }
        free(read.action);
    }
    return n_reworded;
}

static bool check_tasks(const RolloutContext *context, const SftDataset *dataset, Error *err) {
    AUTO(string_map_free) StringMap validated = string_map_of(&context->validation_tasks);
    bool ok = true;
    for (size_t i = 0; ok && context->env && i < dataset->items.n; i++) {
        const SftRecord *item = &dataset->items.items[i];
        if (string_map_get(&validated, item->task_id, strlen(item->task_id)) >= 0 ||
            (context->env->is_held_out && context->env->is_held_out(item->task_id)))
            ok = error_set(err, "%s is held out for evaluation", item->task_id) ||
                 blame_record(item, err);
    }
    return ok;
}

bool sft_prepare(Sft *sft, const RolloutContext *context, SftDataset *dataset, Error *err) {
    *sft = (Sft){{sft_step}, context, dataset};
    Prompter prompter = rollout_context_prompter(context);
    size_t n_reworded = 0;
    bool ok = check_tasks(context, dataset, err);
    for (size_t i = 0; ok && i < dataset->items.n; i++) {
        n_reworded += reword(&dataset->items.items[i].episode, &prompter);
        Pairs pairs = {0};
        ok = !cluster_owns(context->cluster, i) ||
             encode(&pairs, context, &dataset->items.items[i], err);
        pairs_free(&pairs);
    }
    if (!ok) return error_wrap(err, "sft.data");
    log_info("%zu episodes and %zu chats; %zu episodes are left out", dataset->n_episodes,
             dataset->items.n - dataset->n_episodes, dataset->n_left_out);
    if (n_reworded)
        log_info("%zu responses do not suit rollout.response=%s, and are worded from their actions",
                 n_reworded, RESPONSE_STYLE_NAMES[context->options->rollout.response]);
    return true;
}
