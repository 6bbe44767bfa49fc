#include "skillbank/reflectors/api_failure.h"

#include <math.h>

#include "engine/base/log.h"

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
ApiOutcome api_outcome(const HttpReply *reply) {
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

double api_choose_wait(const HttpReply *reply, double backoff_s) {
    double asked_s = fmax(reply->retry_after_s, read_retry_delay(reply->body));
    if (asked_s > MAX_WAIT_S || is_rejection(reply) || strstr(reply->body, "insufficient_quota"))
        return -1;
    if (asked_s >= LOGGED_WAIT_S)
        log_info("The reflector's server asks for a wait of %.0f s.", asked_s);
    if (asked_s == 0 && reply->status == 429)
        return fmin(RATE_LIMIT_FACTOR * backoff_s, MAX_WAIT_S);
    return fmax(asked_s, backoff_s);
}
