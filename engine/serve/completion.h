/* completion.h: the answer to one request, in OpenAI's form: whole, or streamed as it is given. */
#ifndef SERVE_COMPLETION_H
#define SERVE_COMPLETION_H
#include "engine/serve/completion_request.h"
#include "engine/serve/http_server.h"

typedef struct Completion Completion;

/* Takes the exchange and the request. `model` is borrowed, and used if the request names none. */
Completion *completion_create(HttpExchange *exchange, const CompletionRequest *request,
                              const char *model);
const CompletionRequest *completion_request(const Completion *completion);
bool completion_is_abandoned(const Completion *completion);

/* More of one choice. */
typedef struct {
    const char *text;
    cJSON *logprobs; /* a list for its tokens, which is taken; or NULL */
    size_t n_tokens;
    bool may_think; /* as in AgentReply */
    bool is_last, is_cut_off;
} ChoicePiece;

void completion_add(Completion *completion, int index, const ChoicePiece *piece);

/* Either ends the exchange and frees the completion. The first comes after every choice's last
 * piece. `code` may be NULL. */
void completion_finish(Completion *completion, size_t n_prompt_tokens);
void completion_fail(Completion *completion, int status, const char *code, const char *message);

/* Ends an exchange that has no completion, likewise. */
void exchange_refuse(HttpExchange *exchange, int status, const char *code, const char *message);
void exchange_answer(HttpExchange *exchange, int status, const cJSON *json);

#endif
