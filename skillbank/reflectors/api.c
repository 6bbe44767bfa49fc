/* The api reflector: asks an OpenAI-compatible chat endpoint, while the policy is updated. */
#include <ctype.h>
#include <math.h>

#include "engine/base/http.h"
#include "engine/base/http_batch.h"
#include "engine/base/log.h"
#include "engine/base/secret.h"
#include "skillbank/reflectors/api_messages.h"
#include "skillbank/reflectors/prompt_template.h"

/* Checking the options */

static bool check_key(const ApiOptions *options, Error *err) {
    if (!*options->key_env) return true;
    AUTO_FREE char *key = secret_read(options->key_env);
    size_t n_plain = 0;
    while (isgraph((unsigned char)key[n_plain])) n_plain++;
    bool is_empty = !*key, is_plain = !key[n_plain];
    if (is_empty)
        return error_set(err,
                         "the api reflector needs its key in the environment variable %s; for a "
                         "server that takes none, set api.key_env=",
                         options->key_env);
    return is_plain || error_set(err, "the key in %s holds a space, a line break or non-ASCII text",
                                 options->key_env);
}

bool api_check(const ApiOptions *options, Error *err) {
    if (!*options->url || !*options->model)
        return error_set(err, "the api reflector needs %s",
                         *options->url ? "api.model" : "api.url");
    return (http_check_url(options->url, err) || error_wrap(err, "api.url")) &&
           check_key(options, err);
}

/* Replies that hold no completion */

typedef enum {
    API_SERVED,       /* status 2xx, whatever the body */
    API_REJECTED,     /* this one transcript is too long, or its content is filtered */
    API_UNAVAILABLE,  /* busy, broken or out of credit */
    API_MISCONFIGURED /* the address, the model or the key is wrong */
} ApiOutcome;

enum {
    MAX_WAIT_S = 300, /* a longer one is a daily quota's */
    LOGGED_WAIT_S = 10,
    RATE_LIMIT_FACTOR = 8, /* on the backoff, for a 429 that names no wait */
};

/* There is no common code for these. */
static const char *const REJECTIONS[] = {
    "context_length",
    "context length",
    "context window",
    "string_above_max_length", /* OpenAI */
    "maximum model length",    /* vLLM */
    "context size",            /* llama.cpp */
    "input token count",       /* Gemini */
    "prompt is too long",
    "exceed context limit", /* Anthropic */
    "input is too long",
    "maximum prompt length",
    "reduce the length of the messages",
    "content_filter",
    "content_policy",
    "invalid_prompt",
};

static bool is_rejection(const HttpReply *reply) {
    /* OpenAI's words for one request that is above the limit of tokens a minute. */
    if (reply->status == 429) return strcasestr(reply->body, "request too large") != NULL;
    if (reply->status != 400 && reply->status != 422 && reply->status != 500)
        return reply->status == 413;
    for (size_t i = 0; i < COUNT_OF(REJECTIONS); i++)
        if (strcasestr(reply->body, REJECTIONS[i])) return true;
    return false;
}

/* Any other 400 points to the settings, since that is how Gemini refuses a key. */
static ApiOutcome api_outcome(const HttpReply *reply) {
    int status = reply->status;
    if (status / 100 == 2) return API_SERVED;
    if (is_rejection(reply)) return API_REJECTED;
    if (reply->error) return reply->was_sent ? API_UNAVAILABLE : API_MISCONFIGURED;
    return status >= 500 || status == 408 || status == 429 ? API_UNAVAILABLE : API_MISCONFIGURED;
}

/* Gemini sends no header, but a google.rpc.RetryInfo in its error: {"retryDelay": "17s"}. */
static double read_retry_delay(const char *body) {
    static const char NAME[] = "retryDelay";
    const char *at = strstr(body, NAME);
    if (!at) return 0;
    at += strlen(NAME);
    return strtod(at + strspn(at, "\\\": "), NULL); /* a gateway may quote it in a message */
}

/* Waits as long as the server asks, unless that is too long, or another try cannot help. */
static double choose_wait(const HttpReply *reply, double backoff_s) {
    double asked_s = fmax(reply->retry_after_s, read_retry_delay(reply->body));
    if (asked_s > MAX_WAIT_S || is_rejection(reply) || strstr(reply->body, "insufficient_quota"))
        return -1;
    if (asked_s >= LOGGED_WAIT_S)
        log_info("The reflector's server asks for a wait of %.0f s.", asked_s);
    if (asked_s == 0 && reply->status == 429)
        return fmin(RATE_LIMIT_FACTOR * backoff_s, MAX_WAIT_S);
    return fmax(asked_s, backoff_s);
}

/* Usage, and when to give up on a server */

/* The groups keep a few long transcripts, in steps that reflect on little, from ending a run. */
enum { MAX_FAILED_STEPS = 3, MAX_EMPTY_GROUPS = 10 };

void api_usage_to_json(cJSON *object, const ApiUsage *usage) {
    cJSON_AddNumberToObject(object, "api/requests", (double)usage->n_tries);
    cJSON_AddNumberToObject(object, "api/failures", (double)usage->n_failures);
    cJSON_AddNumberToObject(object, "api/unserved", (double)usage->n_unserved);
    cJSON_AddNumberToObject(object, "api/prompt_tokens", (double)usage->n_prompt_tokens);
    cJSON_AddNumberToObject(object, "api/completion_tokens", (double)usage->n_completion_tokens);
}

void api_usage_add(ApiUsage *total, const cJSON *object) {
    total->n_tries += (size_t)json_number(object, "api/requests", 0);
    total->n_failures += (size_t)json_number(object, "api/failures", 0);
    total->n_unserved += (size_t)json_number(object, "api/unserved", 0);
    total->n_prompt_tokens += (size_t)json_number(object, "api/prompt_tokens", 0);
    total->n_completion_tokens += (size_t)json_number(object, "api/completion_tokens", 0);
}

bool api_health_check(ApiHealth *health, const ApiUsage *step, size_t n_groups, size_t n_skills,
                      const char *failure, Error *err) {
    if (n_skills) *health = (ApiHealth){0};
    if (n_skills || !n_groups) return true;
    static const char RESUMING[] = "The same command carries on after the last whole step";
    if (!failure) failure = "the replies held no skill";
    /* A busy server gets some steps in which to come back. No more than that, since 429 is also how
     * one says that the credit has run out. */
    health->n_unserved_steps = step->n_unserved == n_groups ? health->n_unserved_steps + 1 : 0;
    if (health->n_unserved_steps >= MAX_FAILED_STEPS)
        return error_set(err,
                         "the api reflector cannot use api.url: %s\nIt served no request in %d "
                         "steps: check your key and quota, lower api.concurrency, or raise "
                         "api.retries or api.timeout_s. %s",
                         failure, MAX_FAILED_STEPS, RESUMING);
    health->n_empty_groups += n_groups;
    return ++health->n_empty_steps < MAX_FAILED_STEPS ||
           health->n_empty_groups < MAX_EMPTY_GROUPS ||
           error_set(err,
                     "the api reflector got no skill for the last %zu groups, in %d steps: %s\n"
                     "Check api.url, api.model, api.max_tokens and api.schema. %s",
                     health->n_empty_groups, health->n_empty_steps, failure, RESUMING);
}

/* The reflector */

#define CHAT_PATH "/chat/completions"

enum { MAX_REPLY_BYTES = 4 << 20 }; /* room for the longest reasoning */

typedef struct {
    Reflector reflector;
    const ApiOptions *options;
    PromptTemplate template;
    char *url, *key, *authorization;
    const char *headers[3];
    HttpRequest request;
    bool was_served; /* at any time in this process */

    /* Between `reflect` and `wait`: */
    Strings bodies;
    HttpBatch *batch;
    Reflection *reflections;
} ApiReflector;

static char *complete_url(const char *given) {
    Text url = {0};
    text_add(&url, given);
    while (url.n && VEC_LAST(&url) == '/') url.items[--url.n] = '\0';
    if (!text_ends_with(url.items, CHAT_PATH)) text_add(&url, CHAT_PATH);
    return text_take(&url);
}

static void add_body(ApiReflector *self, Reflection *reflection, const char *prompt) {
    reflection_add_call(reflection, prompt);
    VEC_PUSH(&self->bodies, api_question_write(prompt, self->options));
}

static bool send_bodies(ApiReflector *self, Reflection *reflections, Error *err) {
    self->reflections = reflections;
    return http_batch_start(&self->batch, &self->request, &self->bodies,
                            (size_t)self->options->concurrency, err);
}

static bool reflect(Reflector *reflector, Reflection *reflections, const RolloutPair *pairs,
                    size_t n, Error *err) {
    ApiReflector *self = (ApiReflector *)reflector;
    for (size_t i = 0; i < n; i++) {
        AUTO_FREE char *prompt = NULL;
        if (!prompt_template_render(&prompt, &self->template, &(Question){.pair = &pairs[i]},
                                    FULL_DETAIL, err))
            return false;
        add_body(self, &reflections[i], prompt);
    }
    return send_bodies(self, reflections, err);
}

/* Wrong settings are fatal only until the server has worked. After that, api_health_check decides.
 */
static bool read_replies(ApiReflector *self, const HttpReply *replies, Error *err) {
    const char *cause = NULL;
    for (size_t i = 0; i < self->bodies.n; i++) {
        Reflection *reflection = &self->reflections[i];
        ApiOutcome outcome = api_outcome(&replies[i]);
        api_answer_read(reflection, &replies[i], self->key);
        api_answer_record(reflection->calls->child, &replies[i], self->key);
        reflection->usage.n_unserved = outcome == API_UNAVAILABLE || outcome == API_MISCONFIGURED;
        self->was_served |= outcome == API_SERVED;
        if (!cause && outcome == API_MISCONFIGURED) cause = reflection->failure;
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

static bool wait_for_replies(Reflector *reflector, Error *err) {
    ApiReflector *self = (ApiReflector *)reflector;
    bool ok = read_replies(self, http_batch_wait(self->batch), err);
    drop_batch(self);
    return ok;
}

static void destroy(Reflector *reflector) {
    AUTO_FREE ApiReflector *self = (ApiReflector *)reflector;
    drop_batch(self);
    prompt_template_close(&self->template);
    free(self->url);
    free(self->key);
    free(self->authorization);
}

Reflector *api_reflector_create(const ReflectorOptions *options) {
    const ApiOptions *api = &options->api;
    ApiReflector *self = NEW(ApiReflector);
    *self = (ApiReflector){
        .reflector = {.needs = "a server that replies with the JSON object it is asked for",
                      .calls_api = true,
                      .reflect = reflect,
                      .wait = wait_for_replies,
                      .destroy = destroy},
        .options = api,
        .template = prompt_template_open(options),
        .url = complete_url(api->url),
        .key = secret_read(api->key_env),
    };
    if (*self->key) self->authorization = text_format("Authorization: Bearer %s", self->key);
    self->headers[0] = "Content-Type: application/json";
    self->headers[1] = self->authorization;
    self->request = (HttpRequest){.url = self->url,
                                  .headers = self->headers,
                                  .holds_secret = self->authorization != NULL,
                                  .timeout_s = api->timeout_s,
                                  .max_reply_bytes = MAX_REPLY_BYTES,
                                  .n_retries = api->retries,
                                  .choose_wait = choose_wait};
    return &self->reflector;
}

bool api_reflector_try(const ReflectorOptions *options, Error *err) {
    ApiReflector *self = (ApiReflector *)api_reflector_create(options);
    self->request.n_retries = MIN(self->request.n_retries, 1);
    AUTO_FREE char *prompt = NULL;
    Reflection reflection = {0};
    bool ok = prompt_template_render_sample(&prompt, &self->template, err);
    if (ok) add_body(self, &reflection, prompt);
    ok = ok && send_bodies(self, &reflection, err) && wait_for_replies(&self->reflector, err);
    if (ok && !reflection.skills[POOL_TASK].title && !reflection.skills[POOL_STEP].title)
        ok = error_set(err, "the api reflector got no skill from %s: %s", self->url,
                       reflection.failure ? reflection.failure : "the reply held none");
    reflection_free(&reflection);
    destroy(&self->reflector);
    return ok;
}
