/* chat.h: a conversation as the token ids that the model's chat template would give. */
#ifndef TEXT_CHAT_H
#define TEXT_CHAT_H
#include "engine/config/config.h"
#include "engine/text/tokenizer.h"

typedef enum {
    CHAT_AUTO,
    CHAT_CHATML,
    CHAT_SMOLLM2,
    CHAT_QWEN2,
    CHAT_QWEN3,
    CHAT_LLAMA3,
    CHAT_LLAMA3_1
} ChatFormatId;
extern const char *const CHAT_FORMAT_NAMES[];

typedef struct {
    ChatFormatId format;
    bool thinking;
} ChatOptions;

extern const ConfigRow CHAT_ROWS[];

typedef enum { ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT, N_ROLES } Role;
extern const char *const ROLE_NAMES[N_ROLES];

typedef struct {
    Role role;
    const char *content;
} Message;

typedef struct Chat Chat;

/* `format` is a value of the chat.format setting; "auto" recognises the folder's template or
 * refuses it, saying how to name a format. Borrows `tokenizer`, which must outlive the chat. */
bool chat_load(Chat **out, const char *model_dir, Tokenizer *tokenizer, const char *format,
               bool thinking, Error *err);
/* Accepts NULL. */
void chat_destroy(Chat *chat);

/* Appends the ids of apply_chat_template, with the generation prompt if `open_reply`. Contents
 * stay text: a control string in one does not become a control token. */
bool chat_encode(const Chat *chat, Ids *ids, const Message *messages, size_t n_messages,
                 bool open_reply, Error *err);

/* Whether the generation prompt leaves a <think> block open. */
bool chat_opens_thought(const Chat *chat);

/* The token that closes a message in this format. */
int32_t chat_end_of_turn(const Chat *chat);

/* Appends every end-of-sequence id that the folder's configs name, without repeats. It needs no
 * chat format. */
bool chat_read_stop_ids(Ids *ids, const char *model_dir, const Tokenizer *tokenizer, Error *err);

#endif
