/* JSON Lines as people save it, and as it breaks. */
#include <unistd.h>
#include <zlib.h>

#include "engine/base/json.h"
#include "tests/search/scratch.h"

static bool note_line(void *user, const cJSON *json, size_t line, Error *err) {
    if (!cJSON_IsString(json)) return error_set(err, "not a string");
    text_addf(user, "%zu=%s ", line, json->valuestring);
    return true;
}

static void save(const char *path, bool gzipped, const char *bytes, size_t n_bytes) {
    gzFile file = gzopen(path, gzipped ? "wb1" : "wbT");
    assert_int_equal(gzwrite(file, bytes, (unsigned)n_bytes), n_bytes);
    assert_int_equal(gzclose(file), Z_OK);
}

static void expect_lines(const char *path, const char *expected) {
    Text seen = {0};
    text_add(&seen, "");
    expect_ok(json_lines_read(path, note_line, &seen, &failure));
    assert_string_equal(seen.items, expected);
    VEC_FREE(&seen);
}

static void expect_refusal(const char *path, const char *cause) {
    Text seen = {0};
    assert_false(json_lines_read(path, note_line, &seen, &failure));
    expect_text(failure.message, path);
    expect_text(failure.message, cause);
    VEC_FREE(&seen);
}

static void marks_blank_lines_and_line_ends_change_nothing(void **state) {
    static const char *const CASES[][2] = {
        {"\"a\"\n\"é\"\n", "1=a 2=é "},
        {"\xef\xbb\xbf\"a\"\r\n\"é\"", "1=a 2=é "},
        {"\xef\xbb\xbf\r\n \t\n\"a\"\n\n", "3=a "},
        {"", ""},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(CASES); i++) {
        save(*state, i % 2, CASES[i / 2][0], strlen(CASES[i / 2][0]));
        expect_lines(*state, CASES[i / 2][1]);
    }
}

static void a_line_may_end_anywhere_in_a_block(void **state) {
    for (int n_spaces = (1 << 16) - 10; n_spaces < (1 << 16) + 2; n_spaces++) {
        char *text = text_format("%*s\"a\"\n\"b\"", n_spaces, "");
        save(*state, n_spaces % 2, text, strlen(text));
        expect_lines(*state, "1=a 2=b ");
        free(text);
    }
}

static void errors_name_the_file_and_the_line(void **state) {
    save(*state, false, "\"a\"\n\n{", 6);
    expect_refusal(*state, "line 3: not valid JSON");
    save(*state, true, "\"a\"\n7\n", 6);
    expect_refusal(*state, "line 2: not a string");
    save(*state, false, "\"a\"\n\0\n", 6);
    expect_refusal(*state, "line 2: not UTF-8");
    unlink(*state);
    expect_refusal(*state, "No such file");
    expect_ok(folder_make(*state, &failure));
    expect_refusal(*state, "Is a directory");
}

static void broken_gzip_data_is_not_an_early_end(void **state) {
    save(*state, true, "\"a\"\n", 4);
    Text bytes = {0};
    expect_ok(file_read(&bytes, *state, 1000, &failure));
    save(*state, false, bytes.items, bytes.n - 4);
    expect_refusal(*state, "cut short");
    bytes.items[bytes.n - 6] ^= 1;
    save(*state, false, bytes.items, bytes.n);
    expect_refusal(*state, "damaged");
    VEC_FREE(&bytes);
}

static void an_endless_line_is_refused(void **state) {
    save(*state, false, "\"a\"\n", 4);
    assert_int_equal(truncate(*state, 1LL << 34), 0);
    expect_refusal(*state, "line 2: longer than the limit");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(marks_blank_lines_and_line_ends_change_nothing),
        SCRATCH_TEST(a_line_may_end_anywhere_in_a_block),
        SCRATCH_TEST(errors_name_the_file_and_the_line),
        SCRATCH_TEST(broken_gzip_data_is_not_an_early_end),
        SCRATCH_TEST(an_endless_line_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
