#include "engine/train/model_client.h"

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
} Exchange;

static bool encode(Ids *prompt, const Engine *engine, const ChatRequest *question, int max_tokens,
                   Error *err) {
    const Vocabulary *vocabulary = &engine->vocabulary;
    if (!chat_encode(vocabulary->chat, prompt, &(Message){ROLE_USER, question->message}, 1, true,
                     err) ||
        (question->begun &&
         !tokenizer_encode_plain(vocabulary->tokenizer, prompt, question->begun, err)))
        return false;
    return prompt->n + (size_t)max_tokens <= (size_t)engine->decoder->n_positions ||
           error_set(err,
                     "a question of %zu tokens and an answer of %d need a higher "
                     "rollout.max_prompt_tokens",
                     prompt->n, max_tokens);
}

static bool fits(ModelClient *client, const ChatRequest *question, int max_tokens) {
    Ids prompt = {0};
    Error err;
    bool ok = encode(&prompt, (Engine *)client, question, max_tokens, &err);
    VEC_FREE(&prompt);
    return ok;
}

static bool ask(Engine *engine, Exchange *exchange, const ChatRequest *question,
                ResponseRules rules, Error *err) {
    if (!encode(&exchange->prompt, engine, question, rules.max_tokens, err)) return false;
    if (question->options)
        rules = (ResponseRules){.max_tokens = rules.max_tokens, .options = question->options};
    Request request = {.prompt = &exchange->prompt,
                       .rules = rules,
                       .key = question->key,
                       .response = &exchange->response};
    return scheduler_submit(engine->scheduler, &request, err);
}

static char *read_reply(const Engine *engine, const Response *response, const char *const *stops) {
    char *reply = response_to_text(response, &engine->vocabulary);
    for (; stops && *stops; stops++) {
        char *stop = strstr(reply, *stops);
        if (stop) *stop = '\0';
    }
    return reply;
}

static bool generate(ModelClient *client, ChatRequest *questions, size_t n_questions,
                     const ChatRequestOptions *options, Error *err) {
    Engine *engine = (Engine *)client;
    Exchange *exchanges = NEW_ARRAY(Exchange, n_questions);
    scheduler_begin(engine->scheduler, options->with_adapter ? engine->adapter : NULL,
                    options->temperature);
    ResponseRules rules = {.max_tokens = options->max_tokens,
                           .syntax = &(ActionSyntax){.stops = options->stops}};
    bool ok = true;
    for (size_t i = 0; ok && i < n_questions; i++)
        ok = ask(engine, &exchanges[i], &questions[i], rules, err);
    ok = ok && scheduler_finish(engine->scheduler, err);
    for (size_t i = 0; i < n_questions; i++) {
        questions[i].reply = ok ? read_reply(engine, &exchanges[i].response,
                                             questions[i].options ? NULL : options->stops)
                                : NULL;
        VEC_FREE(&exchanges[i].prompt);
        response_free(&exchanges[i].response);
    }
    free(exchanges);
    return ok;
}

static cJSON *collect(ModelClient *client, cJSON *items) {
    return cluster_collect_json(((Engine *)client)->cluster, items);
}

void model_client_install(Engine *engine) {
    engine->client =
        (ModelClient){.embedding_width = engine->embedder ? embedder_width(engine->embedder) : 0,
                      .embed = embed,
                      .generate = generate,
                      .fits = fits,
                      .collect = collect};
}
