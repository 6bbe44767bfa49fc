#include "engine/serve/completion.h"

#include <inttypes.h>
#include <time.h>

#include "engine/base/rng.h"
#include "engine/serve/responses_api.h"
#include "engine/text/reply_parser.h"

#define EVENT_STREAM "text/event-stream"

typedef struct {
    ReplyParser parser;
    size_t n_thought_sent, n_content_sent;
    cJSON *logprobs; /* not yet sent */
    bool has_begun, is_cut_off;
} Choice;

struct Completion {
    HttpExchange *exchange;
    CompletionRequest request;
    const char *model;
    uint64_t id;
    time_t created;
    Choice *choices;
    size_t n_tokens;
    bool is_streaming; /* its status has gone out */
};

Completion *completion_create(HttpExchange *exchange, const CompletionRequest *request,
                              const char *model) {
    Completion *completion = NEW(Completion);
    *completion = (Completion){.exchange = exchange,
                               .request = *request,
                               .model = *request->model ? request->model : model,
                               .id = rng_derive(uv_hrtime(), (uintptr_t)completion),
                               .created = time(NULL),
                               .choices = NEW_ARRAY(Choice, request->n_choices)};
    for (int i = 0; i < request->n_choices; i++)
        completion->choices[i].parser.tools = request->asked.conversation.tools;
    return completion;
}

static void destroy(Completion *completion) {
    for (int i = 0; i < completion->request.n_choices; i++) {
        reply_parser_free(&completion->choices[i].parser);
        cJSON_Delete(completion->choices[i].logprobs);
    }
    free(completion->choices);
    completion_request_free(&completion->request);
    free(completion);
}

const CompletionRequest *completion_request(const Completion *completion) {
    return &completion->request;
}

bool completion_is_abandoned(const Completion *completion) {
    return http_exchange_is_abandoned(completion->exchange);
}

/* Its JSON */

static cJSON *create_envelope(const Completion *completion, const char *object) {
    cJSON *json = cJSON_CreateObject();
    AUTO_FREE char *id = text_format("chatcmpl-%016" PRIx64, completion->id);
    cJSON_AddStringToObject(json, "id", id);
    cJSON_AddStringToObject(json, "object", object);
    cJSON_AddNumberToObject(json, "created", (double)completion->created);
    cJSON_AddStringToObject(json, "model", completion->model);
    cJSON_AddArrayToObject(json, "choices");
    return json;
}

/* Some templates print a call's id, so one seed must give one id. */
static void add_calls(cJSON *message, const Completion *completion, int index, bool is_delta) {
    const ReplyParser *parser = &completion->choices[index].parser;
    uint64_t place = (uint64_t)cJSON_GetArraySize(completion->request.asked.conversation.messages);
    uint64_t key = rng_derive(rng_derive_text(place, parser->text.items), (uint64_t)index);
    cJSON *calls = cJSON_AddArrayToObject(message, "tool_calls");
    int number = 0;
    for (const cJSON *function = parser->calls->child; function;
         function = function->next, number++) {
        cJSON *call = json_add_object(calls);
        AUTO_FREE char *id = text_format("call_%016" PRIx64, rng_derive(key, (uint64_t)number));
        if (is_delta) cJSON_AddNumberToObject(call, "index", number);
        cJSON_AddStringToObject(call, "id", id);
        cJSON_AddStringToObject(call, "type", "function");
        cJSON_AddItemToObject(call, "function", cJSON_Duplicate(function, true));
    }
}

/* All of a choice that has not yet been sent. */
static void add_choice(cJSON *envelope, Completion *completion, int index, bool is_delta) {
    Choice *choice = &completion->choices[index];
    const ReplyParser *parser = &choice->parser;
    bool is_over = parser->calls, has_calls = is_over && parser->calls->child;
    cJSON *json = json_add_object(cJSON_GetObjectItem(envelope, "choices"));
    cJSON_AddNumberToObject(json, "index", index);
    cJSON *message = cJSON_AddObjectToObject(json, is_delta ? "delta" : "message");
    if (!choice->has_begun) cJSON_AddStringToObject(message, "role", "assistant");
    if (parser->content.n > choice->n_content_sent || (!choice->has_begun && !has_calls))
        cJSON_AddStringToObject(message, "content", parser->content.items + choice->n_content_sent);
    else if (!is_delta)
        cJSON_AddNullToObject(message, "content");
    if (parser->thought.n > choice->n_thought_sent)
        cJSON_AddStringToObject(message, "reasoning_content",
                                parser->thought.items + choice->n_thought_sent);
    if (has_calls) add_calls(message, completion, index, is_delta);
    if (choice->logprobs)
        cJSON_AddItemToObject(cJSON_AddObjectToObject(json, "logprobs"), "content",
                              choice->logprobs);
    else
        cJSON_AddNullToObject(json, "logprobs");
    const char *reason = choice->is_cut_off ? "length" : has_calls ? "tool_calls" : "stop";
    cJSON_AddItemToObject(json, "finish_reason",
                          is_over ? cJSON_CreateString(reason) : cJSON_CreateNull());
    choice->has_begun = true;
    choice->n_content_sent = parser->content.n;
    choice->n_thought_sent = parser->thought.n;
    choice->logprobs = NULL;
}

static void add_usage(cJSON *envelope, size_t n_prompt_tokens, size_t n_tokens) {
    cJSON *usage = cJSON_AddObjectToObject(envelope, "usage");
    cJSON_AddNumberToObject(usage, "prompt_tokens", (double)n_prompt_tokens);
    cJSON_AddNumberToObject(usage, "completion_tokens", (double)n_tokens);
    cJSON_AddNumberToObject(usage, "total_tokens", (double)(n_prompt_tokens + n_tokens));
}

static cJSON *create_error(int status, const char *code, const char *message) {
    cJSON *json = cJSON_CreateObject(), *error = cJSON_AddObjectToObject(json, "error");
    cJSON_AddStringToObject(error, "message", message);
    cJSON_AddStringToObject(error, "type",
                            status < HTTP_FAILED ? "invalid_request_error" : "server_error");
    cJSON_AddNullToObject(error, "param");
    cJSON_AddItemToObject(error, "code", code ? cJSON_CreateString(code) : cJSON_CreateNull());
    return json;
}

/* Sending */

void exchange_answer(HttpExchange *exchange, int status, const cJSON *json) {
    AUTO_FREE char *body = json_print(json, false);
    http_exchange_send(exchange, status, "application/json", body);
    http_exchange_end(exchange);
}

void exchange_refuse(HttpExchange *exchange, int status, const char *code, const char *message) {
    AUTO_JSON cJSON *json = create_error(status, code, message);
    exchange_answer(exchange, status, json);
}

static void send_event(Completion *completion, const cJSON *json) {
    AUTO_FREE char *data = json_print(json, false), *event = text_format("data: %s\n\n", data);
    http_exchange_send(completion->exchange, HTTP_OK, EVENT_STREAM, event);
    completion->is_streaming = true;
}

static bool streams_chunks(const Completion *completion) {
    return completion->request.streams && completion->request.api == API_CHAT;
}

static void send_chunk(Completion *completion, int index) {
    AUTO_JSON cJSON *chunk = create_envelope(completion, "chat.completion.chunk");
    add_choice(chunk, completion, index, true);
    send_event(completion, chunk);
}

void completion_add(Completion *completion, int index, const ChoicePiece *piece) {
    Choice *choice = &completion->choices[index];
    ReplyParser *parser = &choice->parser;
    parser->may_think = piece->may_think;
    /* The official client counts a first chunk's log-probabilities twice. */
    if (streams_chunks(completion) && !choice->has_begun) {
        reply_parser_add(parser, "", false);
        send_chunk(completion, index);
    }
    reply_parser_add(parser, piece->text, piece->is_last);
    choice->is_cut_off = piece->is_cut_off;
    completion->n_tokens += piece->n_tokens;
    if (piece->logprobs && !choice->logprobs) choice->logprobs = cJSON_CreateArray();
    while (piece->logprobs && piece->logprobs->child)
        cJSON_AddItemToArray(choice->logprobs, cJSON_DetachItemFromArray(piece->logprobs, 0));
    cJSON_Delete(piece->logprobs);
    if (streams_chunks(completion) &&
        (piece->is_last || parser->content.n > choice->n_content_sent ||
         parser->thought.n > choice->n_thought_sent))
        send_chunk(completion, index);
}

static void finish_chunks(Completion *completion, size_t n_prompt_tokens) {
    AUTO_JSON cJSON *chunk = create_envelope(completion, "chat.completion.chunk");
    add_usage(chunk, n_prompt_tokens, completion->n_tokens);
    if (completion->request.streams_usage) send_event(completion, chunk);
    http_exchange_send(completion->exchange, HTTP_OK, EVENT_STREAM, "data: [DONE]\n\n");
    http_exchange_end(completion->exchange);
}

static void finish_whole(Completion *completion, size_t n_prompt_tokens) {
    const CompletionRequest *request = &completion->request;
    AUTO_JSON cJSON *json = create_envelope(completion, "chat.completion");
    for (int i = 0; i < request->n_choices; i++) add_choice(json, completion, i, false);
    add_usage(json, n_prompt_tokens, completion->n_tokens);
    AUTO_JSON cJSON *response =
        request->api == API_RESPONSES ? responses_from_completion(json) : NULL;
    if (!request->streams) {
        exchange_answer(completion->exchange, HTTP_OK, response ? response : json);
        return;
    }
    AUTO_FREE Text events = {0};
    responses_add_events(&events, response);
    http_exchange_send(completion->exchange, HTTP_OK, EVENT_STREAM, events.items);
    http_exchange_end(completion->exchange);
}

void completion_finish(Completion *completion, size_t n_prompt_tokens) {
    (streams_chunks(completion) ? finish_chunks : finish_whole)(completion, n_prompt_tokens);
    destroy(completion);
}

void completion_fail(Completion *completion, int status, const char *code, const char *message) {
    AUTO_JSON cJSON *json = create_error(status, code, message);
    if (completion->is_streaming) {
        send_event(completion, json);
        http_exchange_end(completion->exchange);
    } else {
        exchange_answer(completion->exchange, status, json);
    }
    destroy(completion);
}
