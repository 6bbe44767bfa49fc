#include "engine/train/model_client.h"

#include "engine/rollout/gather.h"

#include <assert.h>

static bool embed(ModelClient *client, float *vectors, const char *const *texts, size_t n_texts,
                  Error *err) {
    Embedder *embedder = ((Engine *)client)->embedder;
    assert(embedder);
    return embedder_run(embedder, vectors, texts, n_texts, OBSERVATION_MARK, err);
}

typedef struct {
    Ids prompt;
    Response response;
    Text reply;
} Completion;

static bool encode(Ids *prompt, const Engine *engine, const ChatRequest *chat, int max_tokens,
                   Error *err) {
    const Vocabulary *vocabulary = &engine->policy.vocabulary;
    if (!chat_encode(vocabulary->chat, prompt, &(Message){ROLE_USER, chat->message}, 1, true,
                     err) ||
        (chat->begun && !tokenizer_encode_plain(vocabulary->tokenizer, prompt, chat->begun, err)))
        return false;
    return prompt->n + (size_t)max_tokens <= (size_t)engine->policy.decoder->n_positions ||
           error_set(err,
                     "a question of %zu tokens and an answer of %d need a higher "
                     "rollout.max_prompt_tokens",
                     prompt->n, max_tokens);
}

static bool fits(ModelClient *client, const ChatRequest *chat, int max_tokens) {
    AUTO_FREE Ids prompt = {0};
    Error err;
    return encode(&prompt, (Engine *)client, chat, max_tokens, &err);
}

static bool submit(Engine *engine, Completion *completion, const ChatRequest *chat,
                   const ChatRequestOptions *options, Error *err) {
    Request request = {.prompt = &completion->prompt,
                       .params = {.temperature = options->temperature,
                                  .max_tokens = options->max_tokens,
                                  .stops = options->stops,
                                  .key = chat->key},
                       .rules = {.options = chat->options},
                       .response = &completion->response,
                       .text = &completion->reply};
    return encode(&completion->prompt, engine, chat, options->max_tokens, err) &&
           scheduler_submit(engine->scheduler, &request, err);
}

static bool generate(ModelClient *client, ChatRequest *chats, size_t n_chats,
                     const ChatRequestOptions *options, Error *err) {
    Engine *engine = (Engine *)client;
    AUTO_FREE Completion *completions = NEW_ARRAY(Completion, n_chats);
    /* Any other request would go on under these weights, and never be reported to its owner. */
    assert(!scheduler_is_busy(engine->scheduler));
    /* The replies are not trained on, so their version is of no account. */
    scheduler_set_weights(
        engine->scheduler,
        options->with_adapter ? policy_model(&engine->policy) : engine_base_model(engine), 0);
    bool ok = true;
    for (size_t i = 0; ok && i < n_chats; i++)
        ok = submit(engine, &completions[i], &chats[i], options, err);
    ok = ok && scheduler_finish(engine->scheduler, err);
    scheduler_drop_requests(engine->scheduler);
    for (size_t i = 0; i < n_chats; i++) {
        chats[i].reply = ok ? text_take(&completions[i].reply) : NULL;
        VEC_FREE(&completions[i].prompt);
        VEC_FREE(&completions[i].reply);
        response_free(&completions[i].response);
    }
    return ok;
}

static cJSON *collect(ModelClient *client, const Groups *groups, cJSON *items) {
    return groups_all_gather_json(((Engine *)client)->cluster, groups, items);
}

void model_client_install(Engine *engine) {
    engine->client =
        (ModelClient){.embedding_width = engine->embedder ? embedder_width(engine->embedder) : 0,
                      .embed = embed,
                      .generate = generate,
                      .fits = fits,
                      .collect = collect};
}
