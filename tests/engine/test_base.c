/* The base library's less obvious promises. */
#include <math.h>

#include "engine/base/files.h"
#include "engine/base/rng.h"
#include "engine/base/string_map.h"
#include "tests/engine/rig.h"

static void json_numbers_read_back_exactly(void **state) {
    (void)state;
    Rng rng = {.key = 1};
    for (int i = 0; i < 2000; i++) {
        double value = nextafter((double)rng_below(&rng, 1000) / 1000, (double)(i % 3) - 0.5);
        cJSON *number = cJSON_CreateNumber(value), *again = NULL;
        char *printed = json_print(number, false);
        expect_ok(json_parse(&again, printed, strlen(printed), &failure));
        assert_true(again->valuedouble == value);
        cJSON_Delete(again);
        cJSON_Delete(number);
        free(printed);
    }
}

static void expect_json_error(const char *text, const char *message) {
    cJSON *json = NULL;
    assert_false(json_parse(&json, text, strlen(text), &failure));
    assert_string_equal(failure.message, message);
}

static void json_errors_say_where(void **state) {
    (void)state;
    expect_json_error("{\n \"a\": x}", "not valid JSON at line 2, column 7");
    expect_json_error("{} {}", "text after the JSON value at column 4");
    expect_json_error("\"caf\xe9\"", "not UTF-8 text at column 5");
    expect_json_error("\"\\\\u0000 \\u0000\"", "\\u0000 is not supported at column 11");
}

static void broken_text_is_repaired_and_folded(void **state) {
    (void)state;
    char *repaired = text_repair("a\0\xf0\x9f\x98\xff", 6);
    assert_string_equal(repaired, "a\uFFFD\uFFFD\uFFFD");
    const char *mixed = " \tGo  TO\u00a0CAF\u00c9\r\n";
    char *folded = text_fold(mixed, strlen(mixed));
    assert_string_equal(folded, "go to caf\u00e9");
    free(folded);
    free(repaired);
}

static void string_map_keeps_every_key_as_it_grows(void **state) {
    (void)state;
    StringMap map = {0};
    string_map_put(&map, "", 0, 7);
    for (int64_t i = 0; i < 5000; i++) string_map_put(&map, (const char *)&i, sizeof i, 2 * i);
    for (int64_t i = 0; i < 6000; i++)
        assert_int_equal(string_map_get(&map, (const char *)&i, sizeof i), i < 5000 ? 2 * i : -1);
    assert_int_equal(string_map_get(&map, "", 0), 7);
    assert_int_equal(string_map_number(&map, "", 0), 7);
    for (int i = 0; i < 2; i++) assert_int_equal(string_map_number(&map, "new", 3), 5001);
    assert_int_equal(map.n, 5002);
    string_map_free(&map);
}

static void permutations_are_equally_likely(void **state) {
    (void)state;
    int counts[3][3] = {{0}};
    for (uint64_t key = 0; key < 6000; key++) {
        int32_t order[3];
        rng_permutation(&(Rng){.key = key}, order, 3);
        counts[order[0]][order[1]]++;
    }
    for (int a = 0; a < 3; a++) /* 1000 each, with a standard deviation of 29 */
        for (int b = 0; b < 3; b++)
            assert_in_range(counts[a][b], a == b ? 0 : 880, a == b ? 0 : 1120);
}

static void endless_input_is_refused_at_its_limit(void **state) {
    (void)state;
    Text text = {0};
    assert_false(file_read(&text, "/dev/zero", 100000, &failure));
    assert_string_equal(failure.message, "/dev/zero is above the limit of 100000 bytes");
    VEC_FREE(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(json_numbers_read_back_exactly),
        cmocka_unit_test(json_errors_say_where),
        cmocka_unit_test(broken_text_is_repaired_and_folded),
        cmocka_unit_test(string_map_keeps_every_key_as_it_grows),
        cmocka_unit_test(permutations_are_equally_likely),
        cmocka_unit_test(endless_input_is_refused_at_its_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
