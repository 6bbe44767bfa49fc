#include "engine/train/sft.h"

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/base/rng.h"
#include "engine/base/status.h"
#include "engine/base/string_map.h"
#include "engine/rollout/response.h"
#include "engine/train/metrics.h"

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

static bool encode_response(Pair *pair, const Engine *engine, const char *text, Error *err) {
    Ids ids = {0};
    bool ok = tokenizer_encode_plain(engine->vocabulary.tokenizer, &ids, text, err);
    VEC_PUSH(&ids, chat_end_of_turn(engine->vocabulary.chat));
    for (size_t i = 0; i < ids.n; i++) response_add(&pair->response, ids.items[i], 0, 0, NULL, 0);
    size_t n_inputs = pair->prompt.n + ids.n - 1;
    VEC_FREE(&ids);
    return ok && (n_inputs <= (size_t)engine->decoder->n_positions ||
                  error_set(err,
                            "it takes %zu tokens, but rollout.max_prompt_tokens + "
                            "rollout.max_response_tokens is %d",
                            n_inputs, engine->decoder->n_positions));
}

static bool encode_chat(Pairs *pairs, const Engine *engine, const Messages *messages, Error *err) {
    for (size_t i = 0; i < messages->n; i++) {
        if (messages->items[i].role != ROLE_ASSISTANT) continue;
        VEC_PUSH(pairs, (Pair){0});
        Pair *pair = &VEC_LAST(pairs);
        if (!chat_encode(engine->vocabulary.chat, &pair->prompt, messages->items, i, true, err) ||
            !encode_response(pair, engine, messages->items[i].content, err))
            return error_wrap(err, "message %zu", i + 1);
    }
    return true;
}

static bool encode_episode(Pairs *pairs, const RolloutContext *context, const Episode *episode,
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

static bool encode(Pairs *pairs, const RolloutContext *context, const Demonstration *item,
                   Error *err) {
    heartbeat();
    return (item->messages.n ? encode_chat(pairs, context->engine, &item->messages, err)
                             : encode_episode(pairs, context, &item->episode, err)) ||
           error_wrap(err, "%s, line %zu", item->path, item->line);
}

static size_t count_steps_in_epoch(const Demonstrations *demonstrations,
                                   const SftOptions *options) {
    return howmany(demonstrations->items.n, (size_t)options->batch);
}

/* Each epoch has its own order, which is cut into batches that differ in size by at most one. */
static bool encode_batch(Pairs *pairs, const Sft *self, int number, Error *err) {
    const RolloutContext *context = self->context;
    size_t n = self->demonstrations->items.n;
    size_t n_steps = count_steps_in_epoch(self->demonstrations, &context->options->sft);
    size_t epoch = (size_t)(number - 1) / n_steps, step = (size_t)(number - 1) % n_steps;
    uint64_t key = rng_derive(rng_derive_text((uint64_t)context->options->seed, "sft"), epoch);
    int32_t *order = NEW_ARRAY(int32_t, n);
    rng_permutation(&(Rng){.key = key}, order, n);
    bool ok = true;
    for (size_t i = step * n / n_steps; ok && i < (step + 1) * n / n_steps; i++)
        ok = !cluster_owns(context->cluster, i) ||
             encode(pairs, context, &self->demonstrations->items.items[order[i]], err);
    free(order);
    return ok;
}

static bool learn(const RolloutContext *context, const Pairs *pairs, cJSON *metrics, int number,
                  Error *err) {
    const EngineOptions *options = context->options;
    OptimiserOptions adamw = options->optimiser;
    adamw.lr = options->sft.lr * (options->run.steps - number + 1) / options->run.steps;
    Learner learner = context->engine->learner;
    learner.adamw = &adamw;
    learner.temperature = 1;
    learner.is_supervised = true;

    Examples examples = {0};
    for (const Pair *pair = pairs->items; pair < pairs->items + pairs->n; pair++)
        VEC_PUSH(&examples, (Example){.prompt = &pair->prompt, .response = &pair->response});
    UpdateStats stats = {0};
    bool ok =
        update_accumulate(&learner, &examples, &stats, err) && update_apply(&learner, &stats, err);
    VEC_FREE(&examples);
    if (!ok) return false;
    update_collect_stats(&learner, &stats);
    metrics_add_mean(metrics, "sft/loss", stats.loss, stats.n_targets);
    metrics_add(metrics, "sft/lr", adamw.lr);
    metrics_add(metrics, "tokens/response", (double)stats.n_targets);
    metrics_add(metrics, "tokens/computed", (double)stats.n_nodes);
    metrics_add_mean(metrics, "policy/grad_norm", stats.grad_norm, (size_t)stats.n_updates);
    metrics_add(metrics, "policy/skipped_updates", stats.n_skipped);
    return true;
}

static bool teach_step(Algorithm *algorithm, Text *episodes, cJSON *metrics, int number,
                       Error *err) {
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

bool sft_adapt_settings(Config config, const SftOptions *options,
                        const Demonstrations *demonstrations, Error *err) {
    char *steps = text_format("run.steps=%zu", (size_t)options->epochs *
                                                   count_steps_in_epoch(demonstrations, options));
    char *digest = text_format("sft.digest=%016llx", (unsigned long long)demonstrations->digest);
    const char *overrides[] = {"method=sft", "eval.every=0", "train.kl=0", steps, digest};
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(overrides); i++)
        ok = config_override(config, overrides[i], err) || error_wrap(err, "sft.epochs");
    free(digest);
    free(steps);
    return ok;
}

/* Returns the number of responses that it replaced. */
static size_t reword(Episode *episode, const Prompter *prompter) {
    size_t n_reworded = 0;
    for (Turn *turn = episode->turns.items; turn < episode->turns.items + episode->turns.n;
         turn++) {
        Turn read = {.response = turn->response};
        response_extract_action(prompter, &read);
        char *got = text_fold(read.action, strlen(read.action));
        char *wanted = text_fold(turn->action, strlen(turn->action));
        if (turn->valid && !(read.valid && text_equal(got, wanted))) {
            free(turn->response);
            turn->response = response_word_action(prompter, turn->action);
            n_reworded++;
        }
        free(wanted);
        free(got);
        free(read.action);
    }
    return n_reworded;
}

static bool check_tasks(const RolloutContext *context, const Demonstrations *demonstrations,
                        Error *err) {
    StringMap validated = string_map_of(&context->validation_tasks);
    bool ok = true;
    for (size_t i = 0; ok && context->env && i < demonstrations->items.n; i++) {
        const Demonstration *item = &demonstrations->items.items[i];
        if (string_map_get(&validated, item->task_id, strlen(item->task_id)) >= 0 ||
            (context->env->is_held_out && context->env->is_held_out(item->task_id)))
            ok = error_set(err, "%s, line %zu: %s is held out for evaluation", item->path,
                           item->line, item->task_id);
    }
    string_map_free(&validated);
    return ok;
}

bool sft_prepare(Sft *sft, const RolloutContext *context, Demonstrations *demonstrations,
                 Error *err) {
    *sft = (Sft){{teach_step}, context, demonstrations};
    Prompter prompter = rollout_context_prompter(context);
    size_t n_reworded = 0;
    bool ok = check_tasks(context, demonstrations, err);
    for (size_t i = 0; ok && i < demonstrations->items.n; i++) {
        n_reworded += reword(&demonstrations->items.items[i].episode, &prompter);
        Pairs pairs = {0};
        ok = !cluster_owns(context->cluster, i) ||
             encode(&pairs, context, &demonstrations->items.items[i], err);
        pairs_free(&pairs);
    }
    if (!ok) return error_wrap(err, "sft.data");
    log_info("%zu episodes and %zu chats; %zu episodes are left out", demonstrations->n_episodes,
             demonstrations->items.n - demonstrations->n_episodes, demonstrations->n_left_out);
    if (n_reworded)
        log_info("%zu responses do not suit rollout.response=%s, and are worded from their actions",
                 n_reworded, RESPONSE_STYLE_NAMES[context->options->rollout.response]);
    return true;
}
