/* Tokenizers, chat templates, and the actions in a model's responses. */
#include "engine/model/vocabulary.h"
#include "engine/rollout/prompt.h"
#include "engine/text/jinja/jinja.h"
#include "envs/search/exact_match.h"
#include "tests/fuzz/sandbox.h"
#include "tests/fuzz/target.h"

static bool encode_every_way(Vocabulary *vocabulary, Ids *ids, const char *text, Error *err) {
    enum { MAX_FRAMED = 16 };
    Tokenizer *tokenizer = vocabulary->tokenizer;
    if (!tokenizer_encode_framed(tokenizer, ids, text, MAX_FRAMED, err)) return false;
    REQUIRE(ids->n <= MAX_FRAMED);
    const Message messages[] = {{ROLE_USER, text}, {ROLE_ASSISTANT, text}};
    return tokenizer_encode(tokenizer, ids, text, err) &&
           tokenizer_encode_plain(tokenizer, ids, text, err) &&
           (!vocabulary->chat ||
            chat_encode(vocabulary->chat, ids, messages, COUNT_OF(messages), true, err));
}

static bool read_tokenizer(const Input *input, Error *err) {
    static const char *const FILES[] = {"tokenizer.json",      "tokenizer_config.json",
                                        "config.json",         "generation_config.json",
                                        "chat_template.jinja", NULL};
    int format = config_find_name(CHAT_FORMAT_NAMES, input_string(input, "format"));
    Vocabulary vocabulary;
    Ids ids = {0};
    bool ok = vocabulary_open(&vocabulary, sandbox_fill("tokenizer", input, FILES), err) &&
              (format < 0 ||
               vocabulary_open_chat(&vocabulary, "", &(ChatOptions){.format = format}, err)) &&
              encode_every_way(&vocabulary, &ids, input_string(input, "text"), err);
    if (ok) {
        int size = tokenizer_size(vocabulary.tokenizer);
        for (size_t i = 0; i < ids.n; i++) REQUIRE(ids.items[i] >= 0 && ids.items[i] < size);
        ids_append(&ids, (int32_t[]){-1, 0, size - 1, size}, 4);
        Text bytes = {0};
        tokenizer_decode(vocabulary.tokenizer, &bytes, ids.items, ids.n);
        VEC_FREE(&bytes);
    }
    VEC_FREE(&ids);
    vocabulary_close(&vocabulary);
    return ok;
}

const FuzzTarget TOKENIZER_TARGET = {
    "tokenizer", read_tokenizer, 800,
    "Qwen2Tokenizer GPT2Tokenizer BertTokenizer qwen2 qwen3 bert llama3 llama3.1 smollm2 auto BPE "
    "WordPiece NFC BertNormalizer Sequence Split ByteLevel Digits BertPreTokenizer dropout "
    "TemplateProcessing lstrip rstrip single_word normalized special byte_fallback unk_token "
    "ignore_merges add_prefix_space <think> </think> \\s \\S \\p{L} (?<=.) (?=a) (*ACCEPT) {1,3} * "
    "+"};

/* Only the variables hold a U+0001, so it must never count as the template's. */
static bool read_template(const Input *input, Error *err) {
    cJSON *variables =
        cJSON_Parse("{\"messages\": [{\"role\": \"system\", \"content\": \" Rules\\n\"},"
                    " {\"role\": \"user\", \"content\": \"\u00e9\\u0001\u00a0\"},"
                    " {\"role\": \"assistant\", \"content\": \"<think>\\na</think>b\","
                    " \"tool_calls\": [{\"name\": \"f\", \"arguments\": {\"x\": [1.5, null]}}]},"
                    " {\"role\": \"tool\", \"content\": \"\\u0001\"}],"
                    " \"tools\": [{\"name\": \"f\", \"parameters\": {\"x\": {\"type\": \"a\"}}}],"
                    " \"add_generation_prompt\": true, \"bos_token\": \"<s>\"}");
    const char *source = input_string(input, "");
    JinjaTemplate *template = NULL;
    JinjaOutput out = {0};
    bool ok = jinja_parse(&template, source, err) && jinja_render(template, &out, variables, err);
    if (ok) require_utf8(out.text.items);
    bool may_write_it =
        strchr(source, 1) || strstr(source, "\\0") || strstr(source, "\\1") || strstr(source, "01");
    for (size_t i = 0; i < out.text.n && !may_write_it; i++)
        REQUIRE(out.text.items[i] != 1 || !out.from_template[i]);
    jinja_output_free(&out);
    jinja_destroy(template);
    cJSON_Delete(variables);
    return ok;
}

const FuzzTarget TEMPLATE_TARGET = {
    "template", read_template, 2000,
    "{{ }} {% %} {%- -%} {%+ {# #} if elif else endif for in endfor set endset macro endmacro "
    "break "
    "continue not and or is | ~ + - * // % == != <= [::-1] [1:] [-1] namespace( range( none true "
    "undefined string mapping length trim tojson items sort unique map( select safe int join "
    "replace .split( .strip( strftime_now( 9223372036854775807 loop messages tools generation"};

/* The response's action, in each syntax. It is accepted if all of them find one. */
static bool read_response(const Input *input, Error *err) {
    static const ActionSyntax SEARCH = {
        .kinds = {{"<search>", "</search>", "query"}, {"<answer>", "</answer>", "answer"}},
        .keeps_tags = true};
    const Env envs[] = {{.syntax = DEFAULT_ACTION_SYNTAX}, {.syntax = SEARCH}};
    const Text *bytes = input_find(input, "");
    bool ok = true;
    for (size_t i = 0; i < 2 * COUNT_OF(envs); i++) {
        RolloutOptions options = {.response = i % 2 ? RESPONSE_REASONING : RESPONSE_ACTION,
                                  .fold_actions = i % 2 ? FOLD_ALWAYS : FOLD_NEVER};
        Turn turn = {.response = text_repair(bytes->items, bytes->n)};
        response_extract_action(&(Prompter){&options, &envs[i / 2], &(Vocabulary){0}}, &turn);
        char *answer = answer_normalise(turn.action);
        require_utf8(turn.action);
        require_utf8(answer);
        ok = ok && turn.valid;
        free(answer);
        turn_free(&turn);
    }
    return ok || error_set(err, "no valid action");
}

const FuzzTarget RESPONSE_TARGET = {
    "response", read_response, 1000,
    "<action> </action> <search> </search> <answer> </answer> the <think> </think>"};
