/* When a run is said to be going wrong, on series of metrics. */
#include <math.h>

#include "engine/run/progress.h"
#include "tests/engine/rig.h"

#define SERIES(...) (double[]){__VA_ARGS__}, COUNT_OF(((double[]){__VA_ARGS__}))

/* `expected` has a "!" for each step that must warn, with `words`, and a "." for each other. NAN
 * leaves the metric out of a step, and the steps of a leading "r" are those before a resume. */
static void expect_warnings(const char *expected, const char *words, const char *key,
                            double success, const double *values, size_t n_steps) {
    assert_int_equal(strlen(expected), n_steps);
    Health health = {0};
    for (size_t i = 0; i < n_steps; i++) {
        cJSON *metrics = cJSON_CreateObject();
        cJSON_AddNumberToObject(metrics, "train/success", success);
        if (!isnan(values[i])) cJSON_AddNumberToObject(metrics, key, values[i]);
        Strings warnings = {0};
        health_check(&health, metrics, expected[i] == 'r' ? NULL : &warnings);
        assert_int_equal(warnings.n, expected[i] == '!');
        if (warnings.n) assert_non_null(strstr(warnings.items[0], words));
        strings_free(&warnings);
        cJSON_Delete(metrics);
    }
}

static void a_spell_is_reported_once_when_it_has_lasted(void **state) {
    (void)state;
    expect_warnings(".....!....!", "90% of responses are invalid", "train/invalid", 0,
                    SERIES(.9, .9, .5, .9, .9, .9, .9, .1, .9, .9, .9));
    expect_warnings("...!", "max_response_tokens", "train/cut_off", 0, SERIES(1, 1, NAN, 1));
    expect_warnings("rrrr!.", "5 steps in a row", "train/cut_off", 0, SERIES(1, 1, 1, 1, 1, 1));
}

static void equal_rewards_are_explained_by_the_success(void **state) {
    (void)state;
    expect_warnings("..!", "None is won", "train/varied_groups", 0, SERIES(0, 0, 0));
    expect_warnings("..!", "All are won", "train/varied_groups", 1, SERIES(0, 0, 0));
    expect_warnings("..!", "temperature", "train/varied_groups", .5, SERIES(0, 0, 0));
    expect_warnings("....", "", "train/varied_groups", 0, SERIES(0, 0, .1, 0));
}

static void fresh_groups_and_winning_twins_make_up_for_equal_rewards(void **state) {
    (void)state;
    const struct {
        const char *key;
        double value;
        size_t n_warnings;
    } cases[] = {
        {"filter/flat", 1, 1}, {"filter/flat", .5, 0}, {"fork/wins", 0, 1}, {"fork/wins", 1, 0}};
    for (size_t c = 0; c < COUNT_OF(cases); c++) {
        AUTO_JSON cJSON *metrics = cJSON_CreateObject();
        cJSON_AddNumberToObject(metrics, "train/varied_groups", 0);
        cJSON_AddNumberToObject(metrics, cases[c].key, cases[c].value);
        Health health = {0};
        AUTO(strings_free) Strings warnings = {0};
        for (int i = 0; i < HEALTH_PATIENCE_STEPS; i++) health_check(&health, metrics, &warnings);
        assert_int_equal(warnings.n, cases[c].n_warnings);
    }
}

static void entropy_may_fall_only_as_the_policy_wins(void **state) {
    (void)state;
    expect_warnings("r....!", "from 2 to 0.1", "policy/entropy", .3, SERIES(2, 1, .3, .1, .1, .1));
    expect_warnings("......", "", "policy/entropy", .95, SERIES(2, 1, .3, .1, .1, .1));
    expect_warnings("....", "", "policy/entropy", .3, SERIES(0, 0, 0, 0));
}

static void the_gap_may_be_rounding_but_may_not_grow(void **state) {
    (void)state;
    const char *key = "policy/logprob_gap";
    expect_warnings(".....", "", key, 0, SERIES(.03, .04, .03, .05, .04));
    expect_warnings("....", "", key, 0, SERIES(0, .01, .01, .01));
    expect_warnings("....!", "is 0.06, from 0.01", key, 0, SERIES(.01, .02, .04, .05, .06));
    expect_warnings("..!", "disagree", key, 0, SERIES(.5, .5, .5));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_spell_is_reported_once_when_it_has_lasted),
        cmocka_unit_test(equal_rewards_are_explained_by_the_success),
        cmocka_unit_test(fresh_groups_and_winning_twins_make_up_for_equal_rewards),
        cmocka_unit_test(entropy_may_fall_only_as_the_policy_wins),
        cmocka_unit_test(the_gap_may_be_rounding_but_may_not_grow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
