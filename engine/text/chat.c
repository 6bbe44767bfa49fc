#include "engine/text/chat.h"

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/text/action_syntax.h"
#include "engine/text/tokenizer/tokens.h"

#define ROWS_OF ChatOptions
const ConfigRow CHAT_ROWS[] = {
    CHOICE_ROW(format, "chat.format", CHAT_AUTO, CHAT_FORMAT_NAMES, KEY_FIXED | KEY_VALIDATION,
               "The chat template: auto is the model's own, and the others are built in."),
    FLAG_ROW(thinking, "chat.thinking", false, KEY_FIXED | KEY_VALIDATION,
             "The template's enable_thinking."),
    {0},
};

static const char TOOL_TEMPLATE_FILE[] = CHAT_NAMED_TEMPLATES_FOLDER "/tool_use.jinja";

enum { MAX_TEMPLATE_BYTES = 1 << 20 };
enum { MAX_STOP_IDS = 64 }; /* in one file */

typedef struct {
    Text source;         /* empty if there is no such template */
    JinjaTemplate *tree; /* NULL until it is first needed */
} Template;

struct Chat {
    char *model_dir; /* or the adapter's, if the template is that one's */
    cJSON *carried;  /* see chat_carried_config */
    Tokenizer *tokenizer;
    Template usual, for_tools;
    cJSON *constants; /* the variables that are the same for every conversation */
    int32_t end_of_turn;
    bool opens_thought;
    bool warned_of_tools, warned_of_calls;
};

/* Says whose fault the error in `err` is, and what the user can do about it. */
static bool blame_template(const Chat *chat, bool advises, Error *err) {
    error_prepend(err, "the chat template of %s", chat->model_dir);
    if (!advises) return false;
    AUTO_FREE Text names = {0};
    for (const char *const *name = &CHAT_FORMAT_NAMES[CHAT_AUTO + 1]; *name; name++)
        text_addf(&names, "%s%s", names.n ? ", " : "", *name);
    Error cause = *err;
    error_write(err,
                "%s. Name a format with the setting chat.format=NAME, or with --chat-format NAME "
                "for a command that takes --model. The formats are %s",
                cause.message, names.items);
    return false;
}

/* Files overrule tokenizer_config.json, which holds a string or a list of named templates. */
static bool read_templates(Chat *chat, const cJSON *config, Error *err) {
    const char *folder = chat->model_dir;
    if (!file_read_optional(&chat->usual.source, folder, CHAT_TEMPLATE_FILE, MAX_TEMPLATE_BYTES,
                            err) ||
        !file_read_optional(&chat->for_tools.source, folder, TOOL_TEMPLATE_FILE, MAX_TEMPLATE_BYTES,
                            err))
        return false;
    if (folder_has(folder, CHAT_TEMPLATE_FILE)) return true;
    const char *usual = json_string(config, "chat_template", NULL), *for_tools = NULL;
    const cJSON *entry, *named = json_get(config, "chat_template");
    cJSON_ArrayForEach (entry, named) {
        const char *name = json_string(entry, "name", "");
        if (text_equal(name, "default")) usual = json_string(entry, "template", NULL);
        if (text_equal(name, "tool_use")) for_tools = json_string(entry, "template", NULL);
    }
    if (usual) text_add(&chat->usual.source, usual);
    if (for_tools && !chat->for_tools.source.n) text_add(&chat->for_tools.source, for_tools);
    return usual || error_set(err, "the model has none");
}

/* They replace those that the chat has. */
static bool read_special_tokens(Chat *chat, const cJSON *config, const char *folder, Error *err) {
    AUTO_JSON cJSON *map = NULL;
    if (!json_read_optional(&map, folder, "special_tokens_map.json", err)) return false;
    for (const char *const *key = SPECIAL_TOKEN_KEYS; *key; key++) {
        const char *token =
            tokenizer_config_token(config, *key, tokenizer_config_token(map, *key, NULL));
        if (!token) continue;
        cJSON_DeleteItemFromObjectCaseSensitive(chat->constants, *key);
        cJSON_AddRawToObject(chat->constants, *key, token);
    }
    return true;
}

static void add_named_template(cJSON *list, const char *name, const Template *template) {
    cJSON *entry = json_add_object(list);
    cJSON_AddStringToObject(entry, "name", name);
    cJSON_AddStringToObject(entry, "template", template->source.n ? template->source.items : "");
}

static cJSON *describe_templates(const Chat *chat) {
    cJSON *config = cJSON_CreateObject(), *list = cJSON_AddArrayToObject(config, "chat_template");
    add_named_template(list, "default", &chat->usual);
    if (chat->for_tools.source.n) add_named_template(list, "tool_use", &chat->for_tools);
    for (const cJSON *constant = chat->constants->child; constant; constant = constant->next)
        if (cJSON_IsRaw(constant))
            cJSON_AddStringToObject(config, constant->string, constant->valuestring);
    return config;
}

/* An adapter that was saved with a template was tuned on it. */
static bool use_own_template(Chat *chat, const char *adapter_dir, Error *err) {
    AUTO_JSON cJSON *config = NULL, *tuned = NULL;
    if (!json_read_optional(&config, chat->model_dir, TOKENIZER_CONFIG_FILE, err) ||
        !read_special_tokens(chat, config, chat->model_dir, err) ||
        (*adapter_dir && !json_read_optional(&tuned, adapter_dir, TOKENIZER_CONFIG_FILE, err)))
        return false;
    if (!json_get(tuned, "chat_template") &&
        !(*adapter_dir && folder_has(adapter_dir, CHAT_TEMPLATE_FILE)))
        return read_templates(chat, config, err) || blame_template(chat, true, err);

    free(chat->model_dir);
    chat->model_dir = alloc_string(adapter_dir);
    bool ok = read_special_tokens(chat, tuned, adapter_dir, err) &&
              (read_templates(chat, tuned, err) || blame_template(chat, true, err));
    if (ok) chat->carried = describe_templates(chat);
    return ok;
}

static bool use_format(Chat *chat, const ChatFormat *format, Error *err) {
    for (const char *const *token = format->tokens; *token; token++)
        if (tokenizer_control_id(chat->tokenizer, *token) < 0)
            return error_set(err,
                             "%s: the chat format needs %s as an added token, without lstrip or "
                             "rstrip, and the tokenizer has none",
                             chat->model_dir, *token);
    text_add(&chat->usual.source, format->source);
    return true;
}

static bool parse_template(const Chat *chat, Template *template, Error *err) {
    if (template->tree) return true;
    text_add(&template->source, "");
    if (template->source.n > MAX_TEMPLATE_BYTES)
        error_write(err, "it has more than %d bytes", MAX_TEMPLATE_BYTES);
    else if (jinja_parse(&template->tree, template->source.items, err) &&
             strstr(template->source.items, "strftime_now"))
        log_info("The chat template asks for today's date. It gets " JINJA_TODAY
                 ", so that runs can be repeated.");
    return template->tree || blame_template(chat, true, err);
}

/* The tags of a response come back as the tokens that the model sampled. */
static void mark_tags(const Chat *chat, cJSON *messages) {
    for (cJSON *message = messages->child; message; message = message->next) {
        const char *content = json_string(message, "content", "");
        if (!text_equal(json_get(message, "role")->valuestring, "assistant") ||
            !strchr(content, '<'))
            continue;
        AUTO_FREE bool *marks = NEW_ARRAY(bool, strlen(content));
        if (tokenizer_mark_tags(chat->tokenizer, marks, content))
            cJSON_ReplaceItemInObjectCaseSensitive(message, "content",
                                                   jinja_marked_string(content, marks));
    }
}

/* `messages` is from messages.h. */
static bool render(const Chat *chat, const Template *template, JinjaOutput *out, cJSON *messages,
                   const cJSON *tools, bool open_reply, Error *err) {
    mark_tags(chat, messages);
    AUTO_JSON cJSON *variables = cJSON_CreateObject();
    cJSON_AddItemReferenceToObject(variables, "messages", messages);
    cJSON_AddItemToObject(variables, "tools",
                          tools ? cJSON_CreateArrayReference(tools->child) : cJSON_CreateNull());
    cJSON_AddBoolToObject(variables, "add_generation_prompt", open_reply);
    for (cJSON *constant = chat->constants->child; constant; constant = constant->next)
        cJSON_AddItemReferenceToObject(variables, constant->string, constant);
    return jinja_render(template->tree, out, variables, err);
}

/* The first token after `reply`, white space aside, if that is a control token. Otherwise only the
 * end of the sequence can end a reply. */
static bool find_end_of_turn(Chat *chat, const JinjaOutput *out, const char *reply, Error *err) {
    const char *found = strstr(out->text.items, reply);
    if (!found) return error_set(err, "it does not write the assistant's message");
    const char *after = slice_trim_start(slice_of(found + strlen(reply)), is_python_space).bytes;
    AUTO_FREE Ids ids = {0};
    if (!tokenizer_encode_marked(chat->tokenizer, &ids, after,
                                 out->from_template + (after - out->text.items), err))
        return false;
    if (ids.n > 0 && tokenizer_is_control(chat->tokenizer, ids.items[0]))
        chat->end_of_turn = ids.items[0];
    else if (chat->carried && chat->end_of_turn >= 0)
        log_warning(
            "the adapter's chat template ends a reply with no special token, so replies run "
            "on until the end of the sequence");
    else
        return error_set(err,
                         "it ends the assistant's message with no special token of the tokenizer");
    return true;
}

/* The reply is not the last message, as some templates leave that one open. */
static const Message PROBE[] = {{ROLE_SYSTEM, "Rules 7f3a"},
                                {ROLE_USER, "First question"},
                                {ROLE_ASSISTANT, "Reply 7f3a"},
                                {ROLE_USER, "Second question"}};

static bool render_probe(const Chat *chat, JinjaOutput *out, bool with_system, Error *err) {
    AUTO_JSON cJSON *messages = cJSON_CreateArray();
    return messages_for_template(messages, PROBE + !with_system, COUNT_OF(PROBE) - !with_system,
                                 err) &&
           render(chat, &chat->usual, out, messages, NULL, true, err);
}

/* Reads off rendered conversations how a reply starts and ends, and whether instructions arrive. */
static bool probe_template(Chat *chat, Error *err) {
    JinjaOutput out = {0}, instructed = {0};
    bool ok =
        render_probe(chat, &out, false, err) && find_end_of_turn(chat, &out, PROBE[2].content, err);
    AUTO_FREE char *prompt = text_trim(out.text.items, out.text.n);
    chat->opens_thought = text_ends_with(prompt, THOUGHT_OPEN);
    if (ok && render_probe(chat, &instructed, true, &(Error){""}) &&
        !strstr(instructed.text.items, PROBE[0].content))
        log_warning("the chat template drops system messages, so the model will not see an "
                    "environment's instructions; see chat.format");
    jinja_output_free(&instructed);
    jinja_output_free(&out);
    return ok || blame_template(chat, true, err);
}

bool chat_load(Chat **out, const ChatSource *source, const ChatOptions *options, Error *err) {
    Chat *chat = NEW(Chat);
    *chat = (Chat){.model_dir = alloc_string(source->model_dir),
                   .tokenizer = source->tokenizer,
                   .constants = cJSON_CreateObject(),
                   .end_of_turn = source->end_of_sequence};
    cJSON_AddBoolToObject(chat->constants, "enable_thinking", options->thinking);
    cJSON_AddNullToObject(chat->constants, "documents");
    bool ok =
        (options->format == CHAT_AUTO ? use_own_template(chat, source->adapter_dir, err)
                                      : use_format(chat, &CHAT_FORMATS[options->format], err)) &&
        parse_template(chat, &chat->usual, err) && probe_template(chat, err);
    if (!ok) chat_destroy(chat);
    *out = ok ? chat : NULL;
    return ok;
}

static void template_free(Template *template) {
    VEC_FREE(&template->source);
    jinja_destroy(template->tree);
}

void chat_destroy(Chat *chat) {
    if (!chat) return;
    template_free(&chat->usual);
    template_free(&chat->for_tools);
    cJSON_Delete(chat->constants);
    cJSON_Delete(chat->carried);
    free(chat->model_dir);
    free(chat);
}

bool chat_encode(const Chat *chat, Ids *ids, const Message *messages, size_t n_messages,
                 bool open_reply, Error *err) {
    AUTO_JSON cJSON *list = cJSON_CreateArray();
    AUTO(jinja_output_free) JinjaOutput out = {0};
    return messages_for_template(list, messages, n_messages, err) &&
           (render(chat, &chat->usual, &out, list, NULL, open_reply, err) ||
            blame_template(chat, !out.raised, err)) &&
           tokenizer_encode_marked(chat->tokenizer, ids, out.text.items, out.from_template, err);
}

static bool uses_tool_template(const Chat *chat, const cJSON *tools) {
    return tools && chat->for_tools.source.n;
}

bool chat_reads(const Chat *chat, const cJSON *tools, const char *name) {
    const Template *template = uses_tool_template(chat, tools) ? &chat->for_tools : &chat->usual;
    return strstr(template->source.items, name) != NULL;
}

/* transformers drops without a word what a template does not read. */
static void warn_if_unread(bool *warned, const Chat *chat, const cJSON *tools, const cJSON *list) {
    const char *name = list == tools ? "tools" : "tool_calls";
    if (*warned || !list || !list->child || chat_reads(chat, tools, name)) return;
    log_warning("the chat template does not read \"%s\", so the model will not see them", name);
    *warned = true;
}

bool chat_render_json(Chat *chat, JinjaOutput *out, const cJSON *messages, const cJSON *tools,
                      bool open_reply, Error *err) {
    Template *template = uses_tool_template(chat, tools) ? &chat->for_tools : &chat->usual;
    AUTO_JSON cJSON *list = cJSON_CreateArray();
    bool ok = messages_check_objects(tools, "tools", err) &&
              messages_json_for_template(list, messages, err) &&
              parse_template(chat, template, err) &&
              (render(chat, template, out, list, tools, open_reply, err) ||
               blame_template(chat, !out->raised, err));
    if (ok) warn_if_unread(&chat->warned_of_tools, chat, tools, tools);
    for (const cJSON *message = list->child; ok && message; message = message->next)
        warn_if_unread(&chat->warned_of_calls, chat, tools, json_get(message, "tool_calls"));
    return ok;
}

bool chat_encode_json(Chat *chat, Ids *ids, const cJSON *messages, const cJSON *tools,
                      bool open_reply, Error *err) {
    AUTO(jinja_output_free) JinjaOutput out = {0};
    return chat_render_json(chat, &out, messages, tools, open_reply, err) &&
           tokenizer_encode_marked(chat->tokenizer, ids, out.text.items, out.from_template, err);
}

const cJSON *chat_carried_config(const Chat *chat) { return chat->carried; }

const char *chat_template_source(const Chat *chat) { return chat->usual.source.items; }

bool chat_opens_thought(const Chat *chat) { return chat->opens_thought; }

bool chat_may_think(const Chat *chat) {
    return chat->opens_thought || json_bool(chat->constants, "enable_thinking", false);
}

int32_t chat_end_of_turn(const Chat *chat) { return chat->end_of_turn; }

static void add_once(Ids *ids, int32_t id) {
    for (size_t i = 0; i < ids->n; i++)
        if (ids->items[i] == id) return;
    VEC_PUSH(ids, id);
}

/* A file's eos_token_id is one id or a list of them. */
static bool read_stop_ids_in(Ids *ids, const char *model_dir, const char *name, int n_tokens,
                             Error *err) {
    AUTO_JSON cJSON *json = NULL;
    bool ok = json_read_optional(&json, model_dir, name, err);
    const cJSON *value = json_get(json, "eos_token_id");
    if (!value) value = json_get(json_get(json, "text_config"), "eos_token_id");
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
    return ok;
}

bool chat_read_stop_ids(Ids *ids, const char *model_dir, const Tokenizer *tokenizer, Error *err) {
    int n_tokens = tokenizer_size(tokenizer);
    cJSON *config = NULL;
    if (!read_stop_ids_in(ids, model_dir, "generation_config.json", n_tokens, err) ||
        !read_stop_ids_in(ids, model_dir, "config.json", n_tokens, err) ||
        !json_read_optional(&config, model_dir, TOKENIZER_CONFIG_FILE, err))
        return false;
    int32_t id = tokenizer_control_id(tokenizer, tokenizer_config_token(config, "eos_token", ""));
    if (id >= 0) add_once(ids, id);
    cJSON_Delete(config);
    return true;
}
