/* What a client asks of the server, chats to train on, and the parts of a model's reply. */
#include "engine/model/vocabulary.h"
#include "engine/serve/completion_request.h"
#include "engine/text/hermes.h"
#include "engine/text/reply.h"
#include "engine/text/reply_parser.h"
#include "engine/text/tool_calls.h"
#include "tests/fuzz/sandbox.h"
#include "tests/fuzz/target.h"

/* With Qwen3's format. It stays open. */
static const Vocabulary *open_vocabulary(void) {
    static const char *const FILES[] = {"tokenizer.json", "tokenizer_config.json", "config.json",
                                        NULL};
    static Vocabulary vocabulary;
    if (vocabulary.chat) return &vocabulary;
    Input seed = input_read(SEEDS_FOLDER "/tokenizer/qwen");
    ChatOptions options = {.format = config_find_name(CHAT_FORMAT_NAMES, "qwen3"),
                           .thinking = true};
    Error err;
    REQUIRE_OK(vocabulary_open(&vocabulary, sandbox_fill("serving", &seed, FILES), &err) &&
                   vocabulary_open_chat(&vocabulary, "", &options, &err),
               &err);
    input_free(&seed);
    return &vocabulary;
}

static bool read_request(const Input *input, Error *err) {
    const Vocabulary *vocabulary = open_vocabulary();
    const Text *responses = input_find(input, "responses");
    AUTO(completion_request_free) CompletionRequest request = {0};
    AUTO_FREE Ids ids = {0};
    if (!completion_request_parse(&request, responses ? API_RESPONSES : API_CHAT,
                                  responses ? responses : input_find(input, ""), err))
        return false;
    REQUIRE(request.n_choices >= 1 && request.n_choices <= MAX_CHOICES);
    REQUIRE(request.temperature >= 0 && request.asked.max_tokens >= 0);
    require_utf8(agent_request_task(&request.asked));
    require_utf8(agent_request_observation(&request.asked));
    return agent_request_encode(&request.asked, "A skill.", vocabulary->chat, vocabulary->tokenizer,
                                &ids, err);
}

#define CHAT_WORDS                                                                                 \
    "system developer user assistant tool function tool_calls function_call arguments text "       \
    "reasoning_content <think> </think> <tool_call> </tool_call> "

const FuzzTarget REQUEST_TARGET = {
    "request", read_request, 1500,
    CHAT_WORDS "auto none required json_object json_schema image_url function_call_output n stop "
               "max_completion_tokens top_logprobs top_k previous_response_id"};

static bool read_conversation(const Input *input, Error *err) {
    const Vocabulary *vocabulary = open_vocabulary();
    const Text *bytes = input_find(input, "");
    AUTO_JSON cJSON *record = NULL;
    AUTO(conversation_free) Conversation conversation = {0};
    if (!json_parse(&record, bytes->items, bytes->n, err)) return false;
    json_keep_number_literals(record, bytes->items);
    if (!conversation_read(&conversation, record, err)) return false;
    hermes_unwrap(&conversation);
    if (!tool_calls_spell_out(&conversation, vocabulary->chat, err)) return false;
    for (const cJSON *message = conversation.messages->child; message; message = message->next) {
        AUTO_FREE Ids prompt = {0};
        AUTO_FREE Ids reply = {0};
        if (!message_is_trained(message)) continue;
        if (!reply_encode(vocabulary->chat, vocabulary->tokenizer, &prompt, &reply, &conversation,
                          message, err))
            return false;
        REQUIRE(prompt.n && reply.n && VEC_LAST(&reply) == chat_end_of_turn(vocabulary->chat));
    }
    return true;
}

const FuzzTarget CONVERSATION_TARGET = {
    "conversation", read_conversation, 1500,
    CHAT_WORDS "human gpt observation weight messages conversations instruction input output "
               "history prompt completion tools <tools> <tool_response> </tool_response>"};

static cJSON *parse_in_pieces(const char *text, size_t piece_bytes) {
    AUTO_JSON cJSON *tools =
        cJSON_Parse("[{\"function\": {\"name\": \"f\", \"parameters\": {\"properties\":"
                    " {\"n\": {\"type\": \"integer\"}}}}}]");
    AUTO(reply_parser_free) ReplyParser parser = {.tools = tools, .may_think = true};
    for (size_t n_left = strlen(text), n = 1; n; text += n, n_left -= n) {
        n = MIN(n_left, piece_bytes);
        while ((text[n] & 0xc0) == 0x80) n++;
        AUTO_FREE char *piece = text_repair(text, n);
        reply_parser_add(&parser, piece, n == 0);
    }
    cJSON *parts = cJSON_CreateObject();
    cJSON_AddStringToObject(parts, "thought", parser.thought.n ? parser.thought.items : "");
    cJSON_AddStringToObject(parts, "content", parser.content.n ? parser.content.items : "");
    cJSON_AddItemToObject(parts, "calls", cJSON_Duplicate(parser.calls, true));
    return parts;
}

/* Its parts must not depend on how it was cut. It is accepted if it has a call. */
static bool read_reply(const Input *input, Error *err) {
    const Text *bytes = input_find(input, "");
    AUTO_FREE char *text = text_repair(bytes->items, bytes->n);
    cJSON *whole = parse_in_pieces(text, SIZE_MAX);
    bool has_call = cJSON_GetArraySize(json_get(whole, "calls")) > 0;
    require_same_json(whole, parse_in_pieces(text, 1 + bytes->n % 7));
    return has_call || error_set(err, "no call");
}

const FuzzTarget REPLY_TARGET = {"reply", read_reply, 2000,
                                 CHAT_WORDS "<function=f> </function> <parameter=n> </parameter>"};
