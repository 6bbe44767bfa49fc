/* completion_request.h: the body of a request to /v1/chat/completions or /v1/responses. */
#ifndef SERVE_COMPLETION_REQUEST_H
#define SERVE_COMPLETION_REQUEST_H
#include "engine/text/agent_request.h"

typedef enum { API_CHAT, API_RESPONSES } OpenAiApi;

enum { MAX_CHOICES = 128 };

typedef struct {
    OpenAiApi api;
    AgentRequest asked;
    char *model; /* as the client named it; may be empty */
    int n_choices;
    double temperature, top_p;
    int top_k;
    bool has_seed;
    int64_t seed;
    bool streams, streams_usage, wants_logprobs;
    int n_top_logprobs;
    bool wants_thought, wants_no_thought; /* by vLLM's chat_template_kwargs */
    const char *unsupported;              /* a parameter that was set, and that twinroll lacks */
} CompletionRequest;

/* The caller frees the request, also after a failure. */
bool completion_request_parse(CompletionRequest *request, OpenAiApi api, const Text *body,
                              Error *err);
void completion_request_free(CompletionRequest *request);

#endif
