#include "engine/train/services.h"

#include <assert.h>

static bool embed(Services *services, float *vectors, const char *const *texts, size_t n_texts,
                  Error *err) {
    Embedder *embedder = ((Engine *)services)->embedder;
    assert(embedder);
    return embedder_run(embedder, vectors, texts, n_texts, err);
}

typedef struct {
    Ids prompt;
    Response response;
} Exchange;

static bool ask(Engine *engine, Exchange *exchange, const Question *question, int max_tokens,
                Error *err) {
    if (!chat_encode(engine->vocabulary.chat, &exchange->prompt,
                     &(Message){ROLE_USER, question->message}, 1, true, err))
        return false;
    if (exchange->prompt.n + (size_t)max_tokens > (size_t)engine->decoder->n_positions)
        return error_set(
            err,
            "a question of %zu tokens and an answer of %d need a higher rollout.max_prompt_tokens",
            exchange->prompt.n, max_tokens);
    Request request = {.prompt = &exchange->prompt,
                       .rules = {.max_tokens = max_tokens, .options = question->options},
                       .key = question->key,
                       .response = &exchange->response};
    return sampler_submit(engine->sampler, &request, err);
}

static bool generate(Services *services, Question *questions, size_t n_questions,
                     const AnswerOptions *options, Error *err) {
    Engine *engine = (Engine *)services;
    Exchange *exchanges = NEW_ARRAY(Exchange, n_questions);
    sampler_begin(engine->sampler, options->with_adapter ? engine->adapter : NULL,
                  options->temperature);
    bool ok = true;
    for (size_t i = 0; ok && i < n_questions; i++)
        ok = ask(engine, &exchanges[i], &questions[i], options->max_tokens, err);
    ok = ok && sampler_finish(engine->sampler, err);
    for (size_t i = 0; i < n_questions; i++) {
        questions[i].reply =
            ok ? response_to_text(&exchanges[i].response, &engine->vocabulary) : NULL;
        VEC_FREE(&exchanges[i].prompt);
        response_free(&exchanges[i].response);
    }
    free(exchanges);
    return ok;
}

static cJSON *collect(Services *services, cJSON *items) {
    return cluster_collect_json(((Engine *)services)->cluster, items);
}

void services_install(Engine *engine) {
    engine->services =
        (Services){.embedding_width = engine->embedder ? embedder_width(engine->embedder) : 0,
                   .embed = embed,
                   .generate = generate,
                   .collect = collect};
}
