/* The api reflector: asks an OpenAI-compatible chat endpoint, while the policy is updated. */
#include "engine/base/http_batch.h"
#include "engine/base/secret.h"
#include "skillbank/reflectors/api_answer.h"
#include "skillbank/reflectors/api_failure.h"
#include "skillbank/reflectors/api_question.h"
#include "skillbank/reflectors/api_settings.h"

#define CHAT_PATH "/chat/completions"

enum { MAX_REPLY_BYTES = 4 << 20 }; /* room for the longest reasoning */

typedef struct {
    Reflector reflector;
    const ApiOptions *options;
    char *url, *key, *authorization;
    const char *headers[3];
    HttpRequest request;
    bool was_served; /* at any time in this process */

    /* Between `reflect` and `wait`: */
    Strings bodies;
    HttpBatch *batch;
    Lesson *lessons;
} ApiReflector;

static char *complete_url(const char *given) {
    Text url = {0};
    text_add(&url, given);
    while (url.n && VEC_LAST(&url) == '/') url.items[--url.n] = '\0';
    if (!text_ends_with(url.items, CHAT_PATH)) text_add(&url, CHAT_PATH);
    return text_take(&url);
}

static bool send_bodies(ApiReflector *self, Lesson *lessons, Error *err) {
    self->lessons = lessons;
    return http_batch_start(&self->batch, &self->request, &self->bodies,
                            (size_t)self->options->concurrency, err);
}

static bool reflect(Reflector *reflector, Lesson *lessons, const Evidence *evidence, size_t n,
                    Error *err) {
    ApiReflector *self = (ApiReflector *)reflector;
    for (size_t i = 0; i < n; i++)
        VEC_PUSH(&self->bodies, api_question_write(&evidence[i], self->options));
    return send_bodies(self, lessons, err);
}

/* Wrong settings are fatal only until the server has worked. After that, spending_check decides. */
static bool read_replies(ApiReflector *self, const HttpReply *replies, Error *err) {
    const char *cause = NULL;
    for (size_t i = 0; i < self->bodies.n; i++) {
        Lesson *lesson = &self->lessons[i];
        ApiOutcome outcome = api_outcome(&replies[i]);
        api_answer_read(lesson, &replies[i], self->key);
        lesson->spent.n_unserved = outcome == API_UNAVAILABLE || outcome == API_MISCONFIGURED;
        self->was_served |= outcome == API_SERVED;
        if (!cause && outcome == API_MISCONFIGURED) cause = lesson->failure;
    }
    bool skips_proxy = self->authorization && text_starts_with(self->url, "http://");
    return self->was_served || !cause ||
           error_set(err,
                     "the api reflector cannot use %s: %s\nCheck api.url, api.model and the key%s",
                     self->url, cause,
                     skips_proxy && !replies[0].was_sent
                         ? ". A key goes through a proxy only to an https:// address"
                         : "");
}

static void drop_batch(ApiReflector *self) {
    http_batch_destroy(self->batch);
    self->batch = NULL;
    strings_free(&self->bodies);
}

static bool wait_for_lessons(Reflector *reflector, Error *err) {
    ApiReflector *self = (ApiReflector *)reflector;
    bool ok = read_replies(self, http_batch_wait(self->batch), err);
    drop_batch(self);
    return ok;
}

static void destroy(Reflector *reflector) {
    ApiReflector *self = (ApiReflector *)reflector;
    drop_batch(self);
    free(self->url);
    free(self->key);
    free(self->authorization);
    free(self);
}

Reflector *api_reflector_create(const ApiOptions *options) {
    ApiReflector *self = NEW(ApiReflector);
    *self = (ApiReflector){
        .reflector = {.needs = "a server that replies with the JSON object it is asked for",
                      .calls_api = true,
                      .reflect = reflect,
                      .wait = wait_for_lessons,
                      .destroy = destroy},
        .options = options,
        .url = complete_url(options->url),
        .key = secret_read(options->key_env),
    };
    if (*self->key) self->authorization = text_format("Authorization: Bearer %s", self->key);
    self->headers[0] = "Content-Type: application/json";
    self->headers[1] = self->authorization;
    self->request = (HttpRequest){.url = self->url,
                                  .headers = self->headers,
                                  .holds_secret = self->authorization != NULL,
                                  .timeout_s = options->timeout_s,
                                  .max_reply_bytes = MAX_REPLY_BYTES,
                                  .n_retries = options->retries,
                                  .choose_wait = api_choose_wait};
    return &self->reflector;
}

bool api_reflector_try(const ApiOptions *options, Error *err) {
    ApiReflector *self = (ApiReflector *)api_reflector_create(options);
    self->request.n_retries = MIN(self->request.n_retries, 1);
    VEC_PUSH(&self->bodies, api_question_write_trial(options));
    Lesson lesson = {0};
    bool ok = send_bodies(self, &lesson, err) && wait_for_lessons(&self->reflector, err);
    if (ok && !lesson.advice[POOL_TASK].title && !lesson.advice[POOL_STEP].title)
        ok = error_set(err, "the api reflector got no skill from %s: %s", self->url,
                       lesson.failure ? lesson.failure : "the reply held none");
    for (PoolKind kind = 0; kind < N_POOLS; kind++) advice_free(&lesson.advice[kind]);
    free(lesson.failure);
    destroy(&self->reflector);
    return ok;
}
