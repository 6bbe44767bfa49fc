/* Reflection on episodes that a method chooses for itself, which may be twins. */
#include "skillbank/d2skill/reflection.h"
#include "tests/skillbank/fixture.h"

static const Episode *play_twin(Fixture *fixture, Group *group, const char *script) {
    Episode *twin = group_add_twin(group, group->episodes, 1);
    twin->task = alloc_string(group->episodes->task);
    play(fixture, twin, script);
    return twin;
}

/* Reflects on the fixture's groups, into an empty bank. */
static Bank reflect_on(Fixture *fixture, const EpisodePair *chosen, ReflectionCounts *counts) {
    AUTO(reflections_free)
    Reflections reflections = reflections_make(&fixture->options.skills, &fixture->embedder.client);
    AUTO_JSON cJSON *items = cJSON_CreateArray();
    for (size_t g = 0; g < fixture->groups.n; g++) json_add_object(items);
    Bank bank = {0};
    Error err;
    assert_ok(reflection_review(&reflections, items, &fixture->groups, chosen, &err) &&
                  reflection_conclude(&reflections, &err) &&
                  reflection_apply(&reflections, &bank, counts, items, 1, &err),
              &err);
    return bank;
}

static void twins_are_numbered_on_from_the_rollouts(void **state) {
    Fixture *fixture = *state;
    Group *group = play_pair(fixture, "task", "hall|in|room|wait|lost", "hall|out|lost");
    EpisodePair chosen = {.success = play_twin(fixture, group, "hall|in|room|take|won")};
    chosen.failure = play_twin(fixture, group, "hall|in|room|drop|lost");
    AUTO(bank_free) Bank bank = reflect_on(fixture, &chosen, &(ReflectionCounts){0});
    assert_int_equal(bank_count_skills(&bank), 2);
    const Skill *skill = bank_find(&(PoolKind){0}, &bank, "step_002");
    assert_string_equal(skill->text.principle, "\"take\" led to success");
    assert_string_equal(pool_key_of(&bank.pools[POOL_STEP], skill), "task" OBSERVATION_MARK "room");
    assert_int_equal(skill->origin.successful_rollout, 2);
    assert_int_equal(skill->origin.failed_rollout, 3);
    assert_int_equal(skill->origin.wrong_turn, 2);
}

static void the_allowance_goes_to_the_first_groups_with_a_failure(void **state) {
    Fixture *fixture = *state;
    change_setting(fixture, "skills.reflect_groups=2");
    static const char *const TASKS[] = {"a", "b", "c", "d"};
    EpisodePair chosen[COUNT_OF(TASKS)] = {0};
    for (size_t g = 0; g < COUNT_OF(TASKS); g++) {
        const Group *group = play_pair(fixture, TASKS[g], "hall|out|lost", "hall|in|won");
        if (g != 1) chosen[g].failure = group->episodes;
    }
    ReflectionCounts counts = {0};
    AUTO(bank_free) Bank bank = reflect_on(fixture, chosen, &counts);
    assert_int_equal(counts.n_groups, 2);
    assert_int_equal(bank_count_skills(&bank), 2);
    const Skill *first = bank_find(&(PoolKind){0}, &bank, "step_001");
    const Skill *second = bank_find(&(PoolKind){0}, &bank, "step_002");
    assert_int_equal(first->origin.group, 0);
    assert_int_equal(second->origin.group, 2);
    assert_int_equal(second->origin.successful_rollout, -1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(twins_are_numbered_on_from_the_rollouts),
        FIXTURE_TEST(the_allowance_goes_to_the_first_groups_with_a_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
