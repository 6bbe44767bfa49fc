/* Metrics, and the warnings of an idle bank. */
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/skillbank/fixture.h"

/* Plays a step of one pair, and checks that stderr gets `warning` as its only line, or nothing. */
static void assert_step_warns(Fixture *fixture, int step, const char *script, const char *warning) {
    play_pair(fixture, "task", script, script);
    int ends[2], original = dup(STDERR_FILENO);
    assert_int_equal(pipe(ends), 0);
    dup2(ends[1], STDERR_FILENO);
    finish_step(fixture, step);
    dup2(original, STDERR_FILENO);
    close(original);
    close(ends[1]);
    char logged[1024] = {0};
    assert_true(read(ends[0], logged, sizeof logged - 1) >= 0);
    close(ends[0]);
    if (!warning) {
        assert_string_equal(logged, "");
        return;
    }
    assert_contains(logged, warning);
    assert_int_equal(strcspn(logged, "\n") + 1, strlen(logged));
}

static void metrics_count_the_step(void **state) {
    Fixture *fixture = *state;
    fixture->options.skills.capacity = 2;
    fixture->options.skills.protect_steps = 1;
    load_bank(fixture, SKILL("T", "[1]", ""), SKILL("S", "[1]", "") "," SKILL("U", "[0,0,1]", ""));
    play_pair(fixture, "[1]", "[1]|b|lost", "[0,1]|a|won");
    play_pair(fixture, "[0,1]", "[1]|a|won", "[1]|b|[0,1]|b|[0,2]|b|lost");
    play_pair(fixture, "[0,1]", "[1]|a|won", "[1]|b|[0,1]|b|[0,2]|b|[0,3]|b|lost");
    play_pair(fixture, "[1]", "[1]|a|won", "[1]|b|lost")->episodes[1].error = alloc_string("died");
    cJSON *metrics = report_step(fixture, 5);
    cJSON *expected = parse_quoted(
        "{'skills/task':2,'skills/step':2,'skills/task_utility':0.25,'skills/step_utility':0,"
        "'skills/retrieved':0.375,'skills/task_retrieved':0.125,'skills/step_retrieved':0.25,"
        "'skills/credited':3,'skills/reflected':2,'skills/added':2,'skills/duplicates':2,"
        "'skills/pruned':1}");
    assert_int_equal(cJSON_GetArraySize(metrics), cJSON_GetArraySize(expected));
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, expected) {
        double value = json_number(metrics, item->string, NAN);
        if (value != item->valuedouble) fail_msg("%s is %g", item->string, value);
    }
    cJSON_Delete(expected);
    cJSON_Delete(metrics);

    metrics = report_step(fixture, 6);
    assert_true(json_number(metrics, "skills/added", NAN) == 0);
    assert_true(json_number(metrics, "skills/retrieved", NAN) == 0);
    cJSON_Delete(metrics);
}

static void a_pool_that_never_retrieves_warns_with_the_best_cosine(void **state) {
    Fixture *fixture = *state;
    load_bank(fixture, "", SKILL("S", "[1,0]", ""));
    assert_step_warns(fixture, 1, "[0,1]|a|won", NULL);
    assert_step_warns(fixture, 2, "[0,1]|a|[3,4]|a|won", NULL);
    assert_step_warns(fixture, 3, "[0,1]|a|won",
                      "no step skill was retrieved in 3 step(s): the best cosine was 0.600, and "
                      "skills.min_similarity is 0.7");
    assert_step_warns(fixture, 4, "[0,1]|a|won", NULL);

    assert_step_warns(fixture, 5, "[1,0]|a|won", NULL);
    assert_step_warns(fixture, 6, "[-3,4]|a|won", NULL);
    assert_step_warns(fixture, 7, "[-4,3]|a|won", NULL);
    assert_step_warns(fixture, 8, "[-4,3]|a|won", "the best cosine was -0.600");
}

static void a_short_run_warns_at_its_end(void **state) {
    Fixture *fixture = *state;
    fixture->run.n_steps = 1;
    load_bank(fixture, SKILL("T", "another", ""), "");
    fixture->options.skills.min_similarity = 1;
    assert_step_warns(fixture, 1, "start|a|won", "no task skill was retrieved in 1 step(s)");
}

static void a_reflector_that_never_yields_warns(void **state) {
    Fixture *fixture = *state;
    fixture->run.max_turns = 1;
    assert_step_warns(fixture, 1, "start|a|elsewhere", NULL);
    assert_step_warns(fixture, 2, "start|a|elsewhere", NULL);
    assert_step_warns(fixture, 3, "start|a|won", NULL); /* it has no chance here */
    assert_step_warns(fixture, 4, "start|a|elsewhere",
                      "the contrast reflector yielded no skill in 3 step(s): it needs a success");
}

static void an_empty_bank_that_never_reflects_warns(void **state) {
    Fixture *fixture = *state;
    fixture->options.skills.reflect_groups = 0;
    assert_step_warns(fixture, 1, "start|a|lost", NULL);
    assert_step_warns(fixture, 2, "start|a|lost", NULL);
    assert_step_warns(fixture, 3, "start|a|lost", "skills.reflect_groups (0)");
}

static void a_working_bank_is_quiet(void **state) {
    Fixture *fixture = *state;
    fixture->run.n_steps = 6;
    for (int step = 1; step <= 6; step++) assert_step_warns(fixture, step, "start|a|lost", NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(metrics_count_the_step),
        FIXTURE_TEST(a_pool_that_never_retrieves_warns_with_the_best_cosine),
        FIXTURE_TEST(a_short_run_warns_at_its_end),
        FIXTURE_TEST(a_reflector_that_never_yields_warns),
        FIXTURE_TEST(an_empty_bank_that_never_reflects_warns),
        FIXTURE_TEST(a_working_bank_is_quiet),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
