#include "engine/text/chat_recognition.h"

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/text/jinja.h"
#include "engine/text/tokenizer/tokens.h"

enum { MAX_TEMPLATE_BYTES = 1 << 20, MAX_TRIAL_MESSAGES = 7 };

/* Every prefix of each is tried, with and without the generation prompt. */
static const Message TRIALS[][MAX_TRIAL_MESSAGES] = {
    {{ROLE_SYSTEM, "\n Rules \n"},
     {ROLE_USER, "\n First\r\n\nquestion \n"},
     {ROLE_ASSISTANT, "\n First answer \n"},
     {ROLE_USER, "Second <think>question</think>"},
     {ROLE_ASSISTANT, "<think>\n\n Thought \n\n</think>\n\n Second answer \n"},
     {ROLE_SYSTEM, " More rules "},
     {ROLE_USER, ""}},
    {{ROLE_USER, " Question "},
     {ROLE_ASSISTANT, "a<think>b<think>c</think>d</think>e"},
     {ROLE_USER, "<tool_response>Result</tool_response>"},
     {ROLE_ASSISTANT, "\nNo thought"},
     {ROLE_ASSISTANT, "<think>Never closed"},
     {ROLE_ASSISTANT, ""}},
    {{ROLE_SYSTEM, ""}, {ROLE_ASSISTANT, "Thought</think>Greeting"}, {ROLE_USER, "Reply"}},
};

/* chat_template.jinja overrules the config, which holds a string or a list of named templates. */
static bool read_template(Text *out, const char *model_dir, const cJSON *config, Error *err) {
    if (folder_has(model_dir, "chat_template.jinja")) {
        char *path = path_join(model_dir, "chat_template.jinja");
        bool ok = file_read(out, path, MAX_TEMPLATE_BYTES, err);
        free(path);
        return ok;
    }
    const char *source = json_string(config, "chat_template", NULL);
    const cJSON *entry, *named = json_get(config, "chat_template");
    cJSON_ArrayForEach (entry, named) {
        if (text_equal(json_string(entry, "name", ""), "default"))
            source = json_string(entry, "template", NULL);
    }
    if (!source) return error_set(err, "%s has no chat template", model_dir);
    text_add(out, source);
    return true;
}

/* What apply_chat_template gives a template. */
static cJSON *template_variables(const Conversation *conversation, const cJSON *config) {
    cJSON *variables = cJSON_CreateObject();
    cJSON *messages = cJSON_AddArrayToObject(variables, "messages");
    for (size_t i = 0; i < conversation->n_messages; i++) {
        cJSON *message = cJSON_CreateObject();
        cJSON_AddStringToObject(message, "role", ROLE_NAMES[conversation->messages[i].role]);
        cJSON_AddStringToObject(message, "content", conversation->messages[i].content);
        cJSON_AddItemToArray(messages, message);
    }
    cJSON_AddBoolToObject(variables, "add_generation_prompt", conversation->open_reply);
    cJSON_AddBoolToObject(variables, "enable_thinking", conversation->thinking);
    cJSON_AddNullToObject(variables, "tools");
    cJSON_AddNullToObject(variables, "documents");
    static const char *const roles[] = {"bos_token", "eos_token", "pad_token", "unk_token"};
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        const char *token = tokenizer_config_token(config, roles[i], NULL);
        if (token) cJSON_AddStringToObject(variables, roles[i], token);
    }
    return variables;
}

/* Rules out each format that writes the conversation differently from the template. */
static bool run_trial(bool *ruled_out, const char *source, const Conversation *conversation,
                      const cJSON *config, Error *err) {
    Text expected = {0};
    cJSON *variables = template_variables(conversation, config);
    bool ok = jinja_render(&expected, source, variables, err);
    for (size_t i = 0; ok && i < N_CHAT_FORMATS; i++) {
        Script written = {0};
        chat_format_write(&CHAT_FORMATS[i], &written, conversation);
        if (!slice_equal(slice_of_text(&expected), written.text.items)) ruled_out[i] = true;
        script_free(&written);
    }
    cJSON_Delete(variables);
    VEC_FREE(&expected);
    return ok;
}

static bool match_template(const ChatFormat **out, const char *source, const cJSON *config,
                           bool thinking, Error *err) {
    bool *ruled_out = NEW_ARRAY(bool, N_CHAT_FORMATS);
    bool ok = true;
    for (size_t i = 0; i < COUNT_OF(TRIALS); i++)
        for (size_t n = 1; n <= MAX_TRIAL_MESSAGES && TRIALS[i][n - 1].content; n++)
            for (int open_reply = 0; ok && open_reply < 2; open_reply++)
                ok = run_trial(ruled_out, source,
                               &(Conversation){TRIALS[i], n, open_reply, thinking}, config, err);
    for (size_t i = 0; ok && !*out && i < N_CHAT_FORMATS; i++)
        if (!ruled_out[i]) *out = &CHAT_FORMATS[i];
    free(ruled_out);
    return ok && (*out || error_set(err, "it writes conversations unlike every known format"));
}

bool chat_recognise(const ChatFormat **out, const char *model_dir, bool thinking, Error *err) {
    *out = NULL;
    cJSON *config = NULL;
    Text source = {0};
    bool ok = json_read_optional(&config, model_dir, "tokenizer_config.json", err) &&
              read_template(&source, model_dir, config, err) &&
              (match_template(out, slice_of_text(&source).bytes, config, thinking, err) ||
               error_wrap(err, "the chat template of %s is unknown", model_dir));
    if (ok && strstr(slice_of_text(&source).bytes, "strftime_now"))
        log_info("The chat template asks for today's date. It gets 26 Jul 2024, so that runs can "
                 "be repeated.");
    VEC_FREE(&source);
    cJSON_Delete(config);
    return ok;
}
