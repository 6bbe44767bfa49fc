/* chat.h: a conversation as token ids, through the model's Jinja chat template. Only what the
 * template itself writes can become a control token: a control string in a message, a tool's schema
 * or a call's arguments stays text, but for pairs of tags in the assistant's content. Otherwise the
 * ids are those of apply_chat_template. */
#ifndef TEXT_CHAT_H
#define TEXT_CHAT_H
#include "engine/config/config.h"
#include "engine/text/chat_formats.h"
#include "engine/text/jinja/jinja.h"
#include "engine/text/messages.h"
#include "engine/text/tokenizer.h"

#define TOKENIZER_CONFIG_FILE "tokenizer_config.json"
#define CHAT_TEMPLATE_FILE "chat_template.jinja"
#define CHAT_NAMED_TEMPLATES_FOLDER "additional_chat_templates"

typedef struct {
    ChatFormatId format;
    bool thinking;
} ChatOptions;

extern const ConfigRow CHAT_ROWS[];

typedef struct Chat Chat;

typedef struct {
    const char *model_dir;
    const char *adapter_dir; /* may be empty; a template there replaces the model's */
    Tokenizer *tokenizer;    /* must outlive the chat */
    int32_t end_of_sequence; /* or -1 */
} ChatSource;

/* Refuses a template that cannot render a short conversation, saying how to name a format. On
 * failure *out is NULL. */
bool chat_load(Chat **out, const ChatSource *source, const ChatOptions *options, Error *err);
/* Accepts NULL. */
void chat_destroy(Chat *chat);

/* Appends the ids, with the generation prompt if `open_reply`. */
bool chat_encode(const Chat *chat, Ids *ids, const Message *messages, size_t n_messages,
                 bool open_reply, Error *err);
/* The same for `messages` in JSON, which may hold tool_calls, tools' replies and reasoning_content,
 * and a list of `tools` or NULL. Call json_keep_number_literals on what they were parsed from. */
bool chat_encode_json(Chat *chat, Ids *ids, const cJSON *messages, const cJSON *tools,
                      bool open_reply, Error *err);
/* The same as text. The caller frees `out`, which starts as all zeros, also after a failure. */
bool chat_render_json(Chat *chat, JinjaOutput *out, const cJSON *messages, const cJSON *tools,
                      bool open_reply, Error *err);
/* Whether the template for a chat with these tools, or NULL, uses a variable or member. */
bool chat_reads(const Chat *chat, const cJSON *tools, const char *name);

/* If the template is an adapter's: it and its special tokens, as members of tokenizer_config.json.
 * Whatever is trained from that adapter must carry them on. Otherwise NULL. */
const cJSON *chat_carried_config(const Chat *chat);
/* The source of the template for chats without tools. */
const char *chat_template_source(const Chat *chat);
/* Whether the generation prompt leaves a <think> block open. */
bool chat_opens_thought(const Chat *chat);
/* Whether it does, or chat.thinking is on. */
bool chat_may_think(const Chat *chat);
/* The control token that the template writes after the assistant's message. */
int32_t chat_end_of_turn(const Chat *chat);

/* Appends every end-of-sequence id that the folder's configs name, without repeats. It needs no
 * chat template. */
bool chat_read_stop_ids(Ids *ids, const char *model_dir, const Tokenizer *tokenizer, Error *err);

#endif
