/* endpoint.h: an OpenAI-compatible endpoint: its routes, and who may use them. It knows no model.
 * `serve` answers its completions from the scheduler, and env.name=agent from rollouts. */
#ifndef SERVE_ENDPOINT_H
#define SERVE_ENDPOINT_H
#include "engine/serve/completion.h"

/* All borrowed. The functions run from the loop. */
typedef struct {
    const char *host;
    int port;
    const char *model; /* the name that it lists */
    int max_tokens;    /* of the context, which bounds a request's size */
    /* NULL if no key is needed. Only this machine's programs, and no web page, are then served. */
    bool (*accepts)(void *user, const char *key);
    /* Must end the completion, now or later. */
    void (*on_completion)(void *user, const char *key, Completion *completion);
    void *user;
} EndpointOptions;

typedef struct Endpoint Endpoint;

bool endpoint_start(Endpoint **out, uv_loop_t *loop, const EndpointOptions *options, Error *err);
/* The base URL, which ends in /v1. Borrowed. */
const char *endpoint_url(const Endpoint *endpoint);
/* As http_server_stop. */
void endpoint_stop(Endpoint *endpoint);

#endif
