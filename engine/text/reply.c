#include "engine/text/reply.h"

#include "engine/text/action_syntax.h"
#include "engine/text/slice.h"

/* Text, and where in it control tokens may stand. */
typedef struct {
    Text text;
    VEC(bool) marks;
} Marked;

static void marked_free(Marked *marked) {
    VEC_FREE(&marked->text);
    VEC_FREE(&marked->marks);
}

static void add_marked(Marked *marked, Slice text, const bool *marks) {
    slice_append(&marked->text, text);
    for (size_t i = 0; i < text.n; i++) VEC_PUSH(&marked->marks, marks[i]);
}

static void add_rendered(Marked *marked, const JinjaOutput *out, size_t start) {
    add_marked(marked, slice_from(slice_of_text(&out->text), start), out->from_template + start);
}

static void add_written(Marked *marked, const Tokenizer *tokenizer, const char *text) {
    AUTO_FREE bool *marks = NEW_ARRAY(bool, strlen(text));
    tokenizer_mark_tags(tokenizer, marks, text);
    add_marked(marked, slice_of(text), marks);
}

typedef struct {
    Chat *chat;
    const Tokenizer *tokenizer;
    const Conversation *conversation;
    const cJSON *message;
    char *thought;      /* trimmed; empty if there is none */
    const char *answer; /* the content after it */
    JinjaOutput prompt;
    bool prompt_opens_thought, prompt_closes_thought;
} Reply;

static void reply_free(Reply *reply) {
    free(reply->thought);
    jinja_output_free(&reply->prompt);
}

/* A thought in the content comes first, and may lack its opening tag. */
static void split_thought(Reply *reply) {
    const char *content = json_string(reply->message, "content", "");
    const char *start = slice_trim_start(slice_of(content), is_python_space).bytes;
    const char *open = strstr(start, THOUGHT_OPEN), *close = strstr(start, THOUGHT_CLOSE);
    Slice thought = slice_of(message_reasoning(reply->message));
    reply->answer = content;
    if (!thought.n && close && (!open || open == start || open > close)) {
        start += open == start ? strlen(THOUGHT_OPEN) : 0;
        thought = (Slice){start, (size_t)(close - start)};
        reply->answer = close + strlen(THOUGHT_CLOSE);
        reply->answer += strspn(reply->answer, "\n");
    }
    reply->thought = text_trim(thought.bytes, thought.n);
}

/* The messages before the reply, and then `last` or, if that is NULL, the generation prompt. */
static bool render(const Reply *reply, JinjaOutput *out, const cJSON *last, Error *err) {
    AUTO_JSON cJSON *list = cJSON_CreateArray();
    for (cJSON *message = reply->conversation->messages->child; message != reply->message;
         message = message->next)
        cJSON_AddItemReferenceToArray(list, message);
    if (last) cJSON_AddItemReferenceToArray(list, (cJSON *)last);
    return chat_render_json(reply->chat, out, list, reply->conversation->tools, !last, err);
}

static bool renders_after(const Reply *reply, JinjaOutput *out, const cJSON *last,
                          size_t n_shared) {
    return render(reply, out, last, &(Error){""}) && out->text.n >= n_shared &&
           memcmp(out->text.items, reply->prompt.text.items, n_shared) == 0;
}

/* Most templates write a last message as its prompt and then all of the reply. */
static bool follow_template(Marked *marked, const Reply *reply) {
    AUTO(jinja_output_free) JinjaOutput whole = {0};
    size_t start = reply->prompt.text.n;
    bool follows = renders_after(reply, &whole, reply->message, start) &&
                   strstr(whole.text.items + start, reply->thought) &&
                   (!(*reply->thought || reply->prompt_opens_thought) ||
                    strstr(whole.text.items + start, THOUGHT_CLOSE));
    if (follows) add_rendered(marked, &whole, start);
    return follows;
}

/* The length of the prompt without a thought that it opens. */
static size_t measure_header(const Reply *reply) {
    size_t n = reply->prompt.text.n;
    if (reply->prompt_opens_thought || reply->prompt_closes_thought)
        while (n > 0 && !text_starts_with(reply->prompt.text.items + n, THOUGHT_OPEN)) n--;
    return n;
}

static size_t skip_empty_thought(const char *text) {
    if (!text_starts_with(text, THOUGHT_OPEN)) return 0;
    const char *at = text + strlen(THOUGHT_OPEN);
    at += strspn(at, "\n");
    if (!text_starts_with(at, THOUGHT_CLOSE)) return 0;
    at += strlen(THOUGHT_CLOSE);
    return (size_t)(at - text) + strspn(at, "\n");
}

/* The others leave a finished message's thought out, or know no thoughts. */
static bool compose(Marked *marked, const Reply *reply, Error *err) {
    if (*reply->thought || reply->prompt_opens_thought) {
        AUTO_FREE char *block =
            text_format("%s%s\n" THOUGHT_CLOSE "\n\n",
                        reply->prompt_opens_thought ? "" : THOUGHT_OPEN "\n", reply->thought);
        add_written(marked, reply->tokenizer, block);
    }
    cJSON *calls = (cJSON *)json_get(reply->message, "tool_calls");
    if (!calls) {
        add_written(marked, reply->tokenizer, reply->answer);
        return true;
    }
    AUTO_JSON cJSON *bare = message_create("assistant", reply->answer);
    cJSON_AddItemReferenceToObject(bare, "tool_calls", calls);
    AUTO(jinja_output_free) JinjaOutput whole = {0};
    size_t start = measure_header(reply);
    if (!renders_after(reply, &whole, bare, start))
        return error_set(err, "the chat template does not write these tool calls after its "
                              "generation prompt; see chat.format");
    add_rendered(marked, &whole, start + skip_empty_thought(whole.text.items + start));
    return true;
}

bool reply_encode(Chat *chat, Tokenizer *tokenizer, Ids *prompt, Ids *reply_ids,
                  const Conversation *conversation, const cJSON *message, Error *err) {
    AUTO(reply_free)
    Reply reply = {
        .chat = chat, .tokenizer = tokenizer, .conversation = conversation, .message = message};
    split_thought(&reply);
    JinjaOutput opening = {0};
    bool renders = render(&reply, &opening, NULL, err);
    reply.prompt = opening;
    if (!renders) return false;
    AUTO_FREE char *trimmed = text_trim(reply.prompt.text.items, reply.prompt.text.n);
    reply.prompt_opens_thought = text_ends_with(trimmed, THOUGHT_OPEN);
    reply.prompt_closes_thought = text_ends_with(trimmed, THOUGHT_CLOSE);
    if (reply.prompt_closes_thought && *reply.thought)
        return error_set(err, "it has a thought, but the prompt ends in an empty one: set "
                              "chat.thinking=true, or remove the thoughts");

    AUTO(marked_free) Marked marked = {0};
    size_t end = reply_ids->n;
    if (!(follow_template(&marked, &reply) || compose(&marked, &reply, err)) ||
        !tokenizer_encode_marked(tokenizer, prompt, reply.prompt.text.items,
                                 reply.prompt.from_template, err) ||
        !tokenizer_encode_marked(tokenizer, reply_ids, marked.text.items, marked.marks.items, err))
        return false;
    while (end < reply_ids->n && reply_ids->items[end] != chat_end_of_turn(chat)) end++;
    reply_ids->n = end;
    VEC_PUSH(reply_ids, chat_end_of_turn(chat));
    return true;
}
