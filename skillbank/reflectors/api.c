/* The api reflector: asks an OpenAI-compatible chat endpoint, while the policy is updated. */
#include "engine/base/http_batch.h"
#include "engine/base/secret.h"
#include "skillbank/reflectors/api_answer.h"
#include "skillbank/reflectors/api_question.h"
#include "skillbank/reflectors/api_settings.h"

#define CHAT_PATH "/chat/completions"

enum {
    MAX_REPLY_BYTES = 4 << 20, /* room for the longest reasoning */
    MAX_UNSERVED_STEPS = 3,
};

typedef struct {
    Reflector reflector;
    const Settings *settings;
    char *url, *key, *authorization;
    const char *headers[3];
    HttpRequest request;
    bool was_served;      /* at any time in this process */
    int n_unserved_steps; /* since it last was */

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

static bool reflect(Reflector *reflector, Lesson *lessons, const Evidence *evidence, size_t n,
                    Error *err) {
    ApiReflector *self = (ApiReflector *)reflector;
    self->lessons = lessons;
    for (size_t i = 0; i < n; i++)
        VEC_PUSH(&self->bodies, api_question_write(&evidence[i], self->settings));
    return http_batch_start(&self->batch, &self->request, &self->bodies,
                            (size_t)self->settings->api_concurrency, err);
}

/* A failure that points to the settings, and not to a busy server. 400 is one, since that is how
 * Gemini refuses a key. */
static bool is_refusal(const HttpReply *reply) {
    if (reply->error) return !reply->was_sent;
    return reply->status >= 300 && reply->status < 500 && reply->status != 408 &&
           reply->status != 429;
}

/* A server that has worked, or is only busy, gets some steps in which to come back. No more than
 * that, since 429 is also how one says that the credit has run out. */
static bool check_service(ApiReflector *self, const HttpReply *replies, Error *err) {
    const char *refusal = NULL;
    for (size_t i = 0; i < self->bodies.n; i++) {
        if (replies[i].status / 100 == 2) {
            self->was_served = true;
            self->n_unserved_steps = 0;
            return true;
        }
        if (!refusal && is_refusal(&replies[i])) refusal = self->lessons[i].failure;
    }
    if (++self->n_unserved_steps < MAX_UNSERVED_STEPS && (self->was_served || !refusal))
        return true;
    char *advice = refusal
                       ? alloc_string("Check api.url, api.model and the key")
                       : text_format("It served no request in %d steps: check your quota, lower "
                                     "api.concurrency, or raise api.retries or api.timeout_s",
                                     MAX_UNSERVED_STEPS);
    error_write(err,
                "the api reflector cannot use %s: %s\n%s. The same command carries on after the "
                "last whole step",
                self->url, refusal ? refusal : self->lessons[0].failure, advice);
    free(advice);
    return false;
}

static void drop_batch(ApiReflector *self) {
    http_batch_destroy(self->batch);
    self->batch = NULL;
    strings_free(&self->bodies);
}

static bool wait_for_lessons(Reflector *reflector, Error *err) {
    ApiReflector *self = (ApiReflector *)reflector;
    const HttpReply *replies = http_batch_wait(self->batch);
    for (size_t i = 0; i < self->bodies.n; i++)
        api_answer_read(&self->lessons[i], &replies[i], self->key);
    bool ok = check_service(self, replies, err);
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

Reflector *api_reflector_create(const Settings *settings) {
    ApiReflector *self = NEW(ApiReflector);
    *self = (ApiReflector){
        .reflector = {.needs = "a server that replies with the JSON object it is asked for",
                      .calls_api = true,
                      .reflect = reflect,
                      .wait = wait_for_lessons,
                      .destroy = destroy},
        .settings = settings,
        .url = complete_url(settings->api_url),
        .key = secret_read(settings->api_key_env),
    };
    if (*self->key) self->authorization = text_format("Authorization: Bearer %s", self->key);
    self->headers[0] = "Content-Type: application/json";
    self->headers[1] = self->authorization;
    self->request = (HttpRequest){.url = self->url,
                                  .headers = self->headers,
                                  .holds_secret = self->authorization != NULL,
                                  .timeout_s = settings->api_timeout_s,
                                  .max_reply_bytes = MAX_REPLY_BYTES,
                                  .n_retries = settings->api_retries};
    return &self->reflector;
}
