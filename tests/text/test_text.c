/* What the tokenize command cannot reach, on a tokenizer small enough to work out by hand. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "engine/base/files.h"
#include "engine/text/chat.h"

enum { A, B, AB, LESS, MORE, SPACE, E_LEAD, E_TRAIL, START, END, TAG, WORD, N_TOKENS };

/* The last two of the vocabulary are the bytes of an e with an acute accent. */
static const char TOKENIZER[] =
    "{'pre_tokenizer': {'type': 'ByteLevel'},"
    " 'model': {'type': 'BPE', 'merges': ['a b'], 'vocab':"
    "   {'a': 0, 'b': 1, 'ab': 2, '<': 3, '>': 4, '\\u0120': 5, '\\u00c3': 6, '\\u00a9': 7}},"
    " 'added_tokens': [{'id': 8, 'content': '<|im_start|>', 'special': true},"
    "   {'id': 9, 'content': '<|im_end|>', 'special': true},"
    "   {'id': 10, 'content': '<b>', 'special': false}, {'id': 11, 'content': 'bb'}],"
    " 'post_processor': {'type': 'TemplateProcessing',"
    "   'single': [{'SpecialToken': {'id': 's'}}, {'Sequence': {}}, {'SpecialToken': {'id': 'e'}}],"
    "   'special_tokens': {'s': {'ids': [8]}, 'e': {'ids': [9]}}}}";

typedef struct {
    char *folder;
    Tokenizer *tokenizer;
    Ids ids;
    Error err;
} Fixture;

#define ASSERT_IDS(ids, ...)                                                                       \
    assert_ids(ids, (int32_t[]){__VA_ARGS__}, COUNT_OF(((int32_t[]){__VA_ARGS__})))

static void assert_ids(const Ids *ids, const int32_t *expected, size_t n_expected) {
    assert_int_equal(ids->n, n_expected);
    assert_memory_equal(ids->items, expected, n_expected * sizeof *expected);
}

/* Single quotes in `json` stand for double ones. */
static void write_json(Fixture *f, const char *name, const char *json) {
    char *path = path_join(f->folder, name), *text = alloc_string(json);
    for (char *at = strchr(text, '\''); at; at = strchr(at, '\'')) *at = '"';
    assert_true(file_write(path, text, strlen(text), &f->err));
    free(text);
    free(path);
}

static int set_up(void **state) {
    Fixture *f = *state = NEW(Fixture);
    f->folder = alloc_string("/tmp/twinroll-text-XXXXXX");
    assert_non_null(mkdtemp(f->folder));
    write_json(f, "tokenizer.json", TOKENIZER);
    return !tokenizer_load(&f->tokenizer, f->folder, &f->err);
}

static int tear_down(void **state) {
    Fixture *f = *state;
    bool removed = path_remove(f->folder, &f->err);
    tokenizer_destroy(f->tokenizer);
    VEC_FREE(&f->ids);
    free(f->folder);
    free(f);
    return !removed;
}

static void plain_text_has_added_words_but_no_tags(void **state) {
    Fixture *f = *state;
    assert_true(tokenizer_encode(f->tokenizer, &f->ids, "<b>bb", &f->err));
    assert_true(tokenizer_encode_plain(f->tokenizer, &f->ids, "<b>bb", &f->err));
    ASSERT_IDS(&f->ids, START, TAG, WORD, END, LESS, B, MORE, WORD);
}

static void framed_text_is_plain_and_loses_its_end(void **state) {
    Fixture *f = *state;
    assert_true(tokenizer_encode_framed(f->tokenizer, &f->ids, "<b>", 9, &f->err));
    assert_true(tokenizer_encode_framed(f->tokenizer, &f->ids, "ab a b", 4, &f->err));
    assert_true(tokenizer_encode_framed(f->tokenizer, &f->ids, "ab", 2, &f->err));
    ASSERT_IDS(&f->ids, START, LESS, B, MORE, END, START, AB, SPACE, END, START, END);
    assert_false(tokenizer_encode_framed(f->tokenizer, &f->ids, "ab", 1, &f->err));
}

static void decoding_gives_raw_bytes(void **state) {
    Fixture *f = *state;
    const int32_t ids[] = {AB, SPACE, E_LEAD, E_TRAIL, END, N_TOKENS, -1, TAG, E_LEAD};
    Text bytes = {0};
    tokenizer_decode(f->tokenizer, &bytes, ids, COUNT_OF(ids));
    assert_string_equal(bytes.items, "ab \xC3\xA9<|im_end|><b>\xC3");
    assert_int_equal(tokenizer_size(f->tokenizer), N_TOKENS);
    VEC_FREE(&bytes);
}

static void broken_utf8_is_refused(void **state) {
    Fixture *f = *state;
    const char *broken[] = {"ab\xC3", "ab\xA9", "ab\xC0\x80", "ab\xED\xA0\x80", "ab\xF0\x9F"};
    for (size_t i = 0; i < COUNT_OF(broken); i++) {
        assert_false(tokenizer_encode_plain(f->tokenizer, &f->ids, broken[i], &f->err));
        assert_non_null(strstr(f->err.message, "not UTF-8 at byte 2"));
    }
}

static void a_bad_byte_is_found_anywhere_in_ascii(void **state) {
    Fixture *f = *state;
    for (size_t at = 0; at < 20; at++) {
        char text[] = "abababababababababab", *place = text_format("at byte %zu", at);
        text[at] = '\xA9';
        assert_false(tokenizer_encode_plain(f->tokenizer, &f->ids, text, &f->err));
        assert_true(text_ends_with(f->err.message, place));
        free(place);
    }
}

static void chat_checks_its_messages(void **state) {
    Fixture *f = *state;
    Chat *chat = NULL;
    assert_true(chat_load(&chat, &(ChatSource){f->folder, "", f->tokenizer, -1},
                          &(ChatOptions){.format = CHAT_QWEN3}, &f->err));
    assert_int_equal(chat_end_of_turn(chat), END);
    const Message messages[] = {{ROLE_USER, "a"}, {ROLE_ASSISTANT, "\xC3"}};
    assert_false(chat_encode(chat, &f->ids, messages, 0, true, &f->err));
    assert_false(chat_encode(chat, &f->ids, messages, 2, true, &f->err));
    assert_non_null(strstr(f->err.message, "message 2"));
    chat_destroy(chat);
}

static void a_reply_s_start_and_end_are_read_off_the_template(void **state) {
    Fixture *f = *state;
    const struct {
        const char *ending, *opening;
        int32_t end_of_turn;
        bool opens_thought;
    } cases[] = {{"<|im_end|><b>", "<think></think>", END, false},
                 {"{% if not loop.last %} <b>{% endif %}", "<think> ", TAG, true}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *config = text_format("{'chat_template': '{%% for m in messages %%}<|im_start|>{{ "
                                   "m.content }}%s{%% endfor %%}%s'}",
                                   cases[i].ending, cases[i].opening);
        write_json(f, "tokenizer_config.json", config);
        Chat *chat = NULL;
        assert_true(chat_load(&chat, &(ChatSource){f->folder, "", f->tokenizer, -1},
                              &(ChatOptions){0}, &f->err));
        assert_int_equal(chat_end_of_turn(chat), cases[i].end_of_turn);
        assert_int_equal(chat_opens_thought(chat), cases[i].opens_thought);
        chat_destroy(chat);
        free(config);
    }
}

static void stop_ids_come_from_every_config(void **state) {
    Fixture *f = *state;
    assert_true(chat_read_stop_ids(&f->ids, f->folder, f->tokenizer, &f->err));
    assert_int_equal(f->ids.n, 0);
    write_json(f, "generation_config.json", "{'eos_token_id': [10, 11, 10]}");
    write_json(f, "config.json", "{'eos_token_id': 8, 'vocab_size': 12}");
    write_json(f, "tokenizer_config.json", "{'eos_token': {'content': '<|im_end|>'}}");
    assert_true(chat_read_stop_ids(&f->ids, f->folder, f->tokenizer, &f->err));
    ASSERT_IDS(&f->ids, TAG, WORD, START, END);

    write_json(f, "config.json", "{'eos_token_id': 12}");
    assert_false(chat_read_stop_ids(&f->ids, f->folder, f->tokenizer, &f->err));
    assert_non_null(strstr(f->err.message, "/config.json: eos_token_id"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(plain_text_has_added_words_but_no_tags),
        TEST(framed_text_is_plain_and_loses_its_end),
        TEST(decoding_gives_raw_bytes),
        TEST(broken_utf8_is_refused),
        TEST(a_bad_byte_is_found_anywhere_in_ascii),
        TEST(chat_checks_its_messages),
        TEST(a_reply_s_start_and_end_are_read_off_the_template),
        TEST(stop_ids_come_from_every_config),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
