#include "engine/text/chat.h"

#include "engine/text/chat_recognition.h"
#include "engine/text/slice.h"
#include "engine/text/tokenizer/tokens.h"

const char *const CHAT_FORMAT_NAMES[] = {[CHAT_AUTO] = "auto",         [CHAT_CHATML] = "chatml",
                                         [CHAT_SMOLLM2] = "smollm2",   [CHAT_QWEN2] = "qwen2",
                                         [CHAT_QWEN3] = "qwen3",       [CHAT_LLAMA3] = "llama3",
                                         [CHAT_LLAMA3_1] = "llama3.1", NULL};

#define ROWS_OF ChatOptions
const ConfigRow CHAT_ROWS[] = {
    CHOICE_ROW(format, "chat.format", CHAT_AUTO, CHAT_FORMAT_NAMES, KEY_FIXED | KEY_VALIDATION,
               "The chat format. auto recognises the model's template."),
    FLAG_ROW(thinking, "chat.thinking", false, KEY_FIXED | KEY_VALIDATION,
             "Qwen3's enable_thinking."),
    {0},
};
#undef ROWS_OF

enum { MAX_STOP_IDS = 64 }; /* in one file */

struct Chat {
    const ChatFormat *format;
    Tokenizer *tokenizer;
    bool thinking;
};

static bool advise_naming(Error *err) {
    Text names = {0};
    for (size_t i = 0; i < N_CHAT_FORMATS; i++)
        if (CHAT_FORMATS[i].name) text_addf(&names, "%s%s", i ? ", " : "", CHAT_FORMATS[i].name);
    Error cause = *err;
    error_write(err,
                "%s. Name a format with the setting chat.format=NAME, or with --chat-format NAME "
                "for a command that takes --model. The formats are %s",
                cause.message, names.items);
    VEC_FREE(&names);
    return false;
}

static bool find_format(const ChatFormat **out, const char *name, Error *err) {
    for (size_t i = 0; i < N_CHAT_FORMATS; i++) {
        *out = &CHAT_FORMATS[i];
        if ((*out)->name && text_equal((*out)->name, name)) return true;
    }
    return error_set(err, "there is no chat format \"%s\"", name);
}

static bool check_tokens(const ChatMarkup *markup, const Tokenizer *tokenizer, Error *err) {
    const char *needed[] = {markup->start_of_text, markup->header_start, markup->header_end,
                            markup->end};
    for (size_t i = 0; i < COUNT_OF(needed); i++)
        if (needed[i] && tokenizer_control_id(tokenizer, needed[i]) < 0)
            return error_set(err,
                             "the chat format needs %s as an added token, without lstrip or "
                             "rstrip, and the tokenizer has none",
                             needed[i]);
    return true;
}

bool chat_load(Chat **out, const char *model_dir, Tokenizer *tokenizer, const char *format,
               bool thinking, Error *err) {
    *out = NULL;
    const ChatFormat *found = NULL;
    bool ok = text_equal(format, "auto") ? chat_recognise(&found, model_dir, thinking, err)
                                         : find_format(&found, format, err);
    if (!ok) return advise_naming(err);
    if (!check_tokens(found->markup, tokenizer, err)) return error_wrap(err, "%s", model_dir);
    *out = NEW(Chat);
    **out = (Chat){.format = found, .tokenizer = tokenizer, .thinking = thinking};
    return true;
}

void chat_destroy(Chat *chat) { free(chat); }

/* All that lies between two control tokens is encoded in one piece, because a token may span the
 * format's text and a content. Overwrites the control strings. */
static bool encode_script(Tokenizer *tokenizer, Ids *ids, Script *script, Error *err) {
    char *text = script->text.items;
    size_t start = 0;
    for (size_t i = 0; i < script->controls.n; i++) {
        ChatControl control = script->controls.items[i];
        int32_t id = tokenizer_control_id(tokenizer, control.string);
        if (id < 0) continue; /* <think> is text to a tokenizer that has no such token */
        text[control.offset] = '\0';
        if (!tokenizer_encode_plain(tokenizer, ids, text + start, err)) return false;
        VEC_PUSH(ids, id);
        start = control.offset + strlen(control.string);
    }
    return tokenizer_encode_plain(tokenizer, ids, text + start, err);
}

bool chat_encode(const Chat *chat, Ids *ids, const Message *messages, size_t n_messages,
                 bool open_reply, Error *err) {
    if (n_messages == 0) return error_set(err, "a conversation needs at least one message");
    for (size_t i = 0; i < n_messages; i++)
        if (!utf8_check(messages[i].content, err)) return error_wrap(err, "message %zu", i + 1);
    Script script = {0};
    chat_format_write(chat->format, &script,
                      &(Conversation){messages, n_messages, open_reply, chat->thinking});
    bool ok = encode_script(chat->tokenizer, ids, &script, err);
    script_free(&script);
    return ok;
}

bool chat_opens_thought(const Chat *chat) { return chat->format->reply == REPLY_OPENS_THOUGHT; }

int32_t chat_end_of_turn(const Chat *chat) {
    return tokenizer_control_id(chat->tokenizer, chat->format->markup->end);
}

static void add_once(Ids *ids, int32_t id) {
    for (size_t i = 0; i < ids->n; i++)
        if (ids->items[i] == id) return;
    VEC_PUSH(ids, id);
}

/* A file's eos_token_id is one id or a list of them. */
static bool read_stop_ids_in(Ids *ids, const char *model_dir, const char *name, int n_tokens,
                             Error *err) {
    cJSON *json = NULL;
    bool ok = json_read_optional(&json, model_dir, name, err);
    const cJSON *value = json_get(json, "eos_token_id");
    bool is_list = value && cJSON_IsArray(value);
    if (is_list && cJSON_GetArraySize(value) > MAX_STOP_IDS)
        ok = error_set(err, "%s/%s: eos_token_id has more than %d ids", model_dir, name,
                       MAX_STOP_IDS);
    for (const cJSON *id = is_list ? value->child : value; ok && id;
         id = is_list ? id->next : NULL) {
        ok = json_is_integer(id, 0, n_tokens - 1) ||
             error_set(err, "%s/%s: eos_token_id must hold token ids, from 0 to %d", model_dir,
                       name, n_tokens - 1);
        if (ok) add_once(ids, id->valueint);
    }
    cJSON_Delete(json);
    return ok;
}

bool chat_read_stop_ids(Ids *ids, const char *model_dir, const Tokenizer *tokenizer, Error *err) {
    int n_tokens = tokenizer_size(tokenizer);
    cJSON *config = NULL;
    if (!read_stop_ids_in(ids, model_dir, "generation_config.json", n_tokens, err) ||
        !read_stop_ids_in(ids, model_dir, "config.json", n_tokens, err) ||
        !json_read_optional(&config, model_dir, "tokenizer_config.json", err))
        return false;
    int32_t id = tokenizer_control_id(tokenizer, tokenizer_config_token(config, "eos_token", ""));
    if (id >= 0) add_once(ids, id);
    cJSON_Delete(config);
    return true;
}
