/* What `review` and `apply` do to the bank: credit, new skills, pruning, and repeatability. */
#include "engine/base/rng.h"
#include "tests/skillbank/fixture.h"

#define WIN "[1]|right|won"
#define LOSS "[1]|wrong|lost"

/* Plays a group in which each letter is a Win, a Loss or an Error that came after a win. */
static Group *play_outcomes(Fixture *fixture, const char *task, const char *outcomes) {
    Group *group = add_group(fixture, task, (int)strlen(outcomes));
    for (int e = 0; e < group->n_episodes; e++) {
        play(fixture, &group->episodes[e], outcomes[e] == 'L' ? LOSS : WIN);
        if (outcomes[e] == 'E') group->episodes[e].error = alloc_string("the worker died");
    }
    return group;
}

static void assert_same_bank(const Fixture *a, const Fixture *b) {
    char *a_text = print_bank(a), *b_text = print_bank(b);
    assert_string_equal(a_text, b_text);
    free(a_text);
    free(b_text);
}

static void methods_give_the_memory_they_name(void **state) {
    Fixture *fixture = *state;
    MethodOptions *options = &fixture->options;
    Error err;
    assert_true(method_embeds(options));
    assert_true(fixture->memory->credit_weight == options->skills.intrinsic);
    for (int rollout = 0; rollout < 6; rollout++)
        assert_int_equal(fixture->memory->arm(fixture->memory, 1, rollout, 6),
                         rollout < 3 ? ARM_BASELINE : ARM_SKILL);
    assert_ok(method_check(options, &fixture->run, true, &err), &err);
    fixture->run.group_size = 5;
    assert_false(method_check(options, &fixture->run, true, &err));
    assert_contains(err.message, "rollout.group is 5");

    assert_ok(config_override(CONFIG_OF(METHOD_ROWS, options), "method=grpo", &err), &err);
    assert_ok(method_check(options, &fixture->run, true, &err), &err);
    assert_false(method_embeds(options));
    Memory *memory = fixture->memory;
    assert_ok(method_create(&memory, options, &fixture->run, NULL, &err), &err);
    assert_null(memory);
}

static void errors_earn_no_credit(void **state) {
    Fixture *fixture = *state;
    load_bank(fixture, SKILL("T", "[1]", ""), SKILL("S", "[1]", ""));
    play_outcomes(fixture, "[1]", "EEWW");
    play_outcomes(fixture, "[1]", "LLEE");
    finish_step(fixture, 1);
    assert_true(skill_number(fixture, "T", "retrieval_count") == 0);
    assert_true(skill_number(fixture, "S", "retrieval_count") == 0);
    assert_true(skill_number(fixture, "S", "last_retrieval_step") == 0);

    play_outcomes(fixture, "[1]", "WLEWEL"); /* B = 1/2, and the skill arm has 1 and then 0 */
    finish_step(fixture, 2);
    assert_true(skill_number(fixture, "T", "utility") == 0);
    assert_true(skill_number(fixture, "T", "retrieval_count") == 1);
    assert_true(skill_number(fixture, "S", "utility") == 0.5 * (0.5 * 0.5) + 0.5 * -0.5);
    assert_true(skill_number(fixture, "S", "retrieval_count") == 2);
    assert_true(skill_number(fixture, "S", "last_retrieval_step") == 2);
}

static void only_a_skill_arm_below_the_threshold_is_reflected_on(void **state) {
    (void)state;
    static const struct {
        const char *outcomes;
        double below;
        const char *task_skills, *step_skills;
    } CASES[] = {
        {"LLWL", 0.5, "", ""},
        {"LLLW", 0.51, "task_001", "step_002"}, /* the success is the skill arm's */
        {"WWLL", 0.5, "task_001", "step_002"},
        {"WWEL", 0.5, "task_001", "step_002"},
        {"EELL", 0.5, "", "step_001"}, /* an error is no success */
        {"WWEE", 0.5, "", ""},
        {"LLWW", 2, "", ""}, /* there is no failure to read */
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        Fixture *fixture = fixture_create();
        fixture->options.skills.reflect_below = CASES[i].below;
        play_outcomes(fixture, "task", CASES[i].outcomes);
        finish_step(fixture, 1);
        assert_pool(fixture, "task_skills", CASES[i].task_skills);
        assert_pool(fixture, "step_skills", CASES[i].step_skills);
        fixture_destroy(fixture);
    }
}

static void duplicates_are_dropped_and_use_no_id(void **state) {
    Fixture *fixture = *state;
    play_pair(fixture, "Heat  the ÉGG", WIN, LOSS);
    play_pair(fixture, "heat the égg", WIN, LOSS);
    play_pair(fixture, "heat the égg", "[1]|other|won", LOSS);
    finish_step(fixture, 1);
    play_pair(fixture, "HEAT the égg", WIN, LOSS);
    play_pair(fixture, "cool the égg", WIN, LOSS);
    finish_step(fixture, 2);
    assert_pool(fixture, "task_skills", "task_001 task_003 task_005");
    assert_pool(fixture, "step_skills", "step_002 step_004 step_006");
}

static void pruning_keeps_to_its_schedule_and_spares_the_young(void **state) {
    Fixture *fixture = *state;
    fixture->options.skills.capacity = 2;
    fixture->options.skills.protect_steps = 3;
    load_bank(fixture, SKILL("a", "k", "") "," SKILL("b", "k", "") "," SKILL("c", "k", ""),
              SKILL("old", "k", ",'utility':1,'created_at_step':2") "," //
              SKILL("x", "k", ",'created_at_step':3") ","               //
              SKILL("y", "k", ",'created_at_step':3") "," SKILL("z", "k", ",'created_at_step':3"));
    finish_step(fixture, 4);
    assert_pool(fixture, "task_skills", "a b c");
    finish_step(fixture, 5);
    assert_pool(fixture, "task_skills", "b c");
    assert_pool(fixture, "step_skills", "x y z");
}

static void a_pruned_id_is_not_reused_after_reloading(void **state) {
    Fixture *fixture = *state, *resumed = fixture_create();
    fixture->options.skills.capacity = 1;
    fixture->options.skills.protect_steps = 0;
    load_bank(fixture, "", SKILL("step_007", "k", ",'utility':1"));
    play_pair(fixture, "task", LOSS, LOSS);
    finish_step(fixture, 5); /* adds step_008, and prunes it */
    assert_pool(fixture, "step_skills", "step_007");

    cJSON *saved = fixture->memory->save(fixture->memory);
    Error err;
    assert_ok(resumed->memory->load(resumed->memory, saved, &err), &err);
    play_pair(resumed, "task", LOSS, LOSS);
    finish_step(resumed, 6);
    assert_pool(resumed, "step_skills", "step_007 step_009");
    cJSON_Delete(saved);
    fixture_destroy(resumed);
}

static void only_a_pool_that_is_on_is_written(void **state) {
    Fixture *fixture = *state;
    change_setting(fixture, "skills.pools=task");
    play_pair(fixture, "heat", WIN, LOSS);
    finish_step(fixture, 1);
    assert_pool(fixture, "task_skills", "task_001");
    assert_pool(fixture, "step_skills", "");

    change_setting(fixture, "skills.pools=step");
    load_bank(fixture, SKILL("task_004", "k", ""), "");
    play_pair(fixture, "heat", WIN, LOSS);
    finish_step(fixture, 2);
    assert_pool(fixture, "task_skills", "");
    assert_pool(fixture, "step_skills", "step_005");
}

static void without_a_baseline_arm_the_credit_is_success(void **state) {
    Fixture *fixture = *state;
    change_setting(fixture, "skills.baseline=false");
    load_bank(fixture, SKILL("T", "[1]", ""), SKILL("S", "[1]", ""));
    play_outcomes(fixture, "[1]", "WLEWW");
    play_outcomes(fixture, "[1]", "EEEEE");
    finish_step(fixture, 1);
    assert_true(skill_number(fixture, "T", "utility") == 0.5 * 0.75);
    assert_true(skill_number(fixture, "S", "utility") == 1.0 / 16 + 0 + 1.0 / 4 + 1.0 / 2);
    assert_true(skill_number(fixture, "S", "retrieval_count") == 4);
}

static void utilities_are_kept_and_prune_unless_they_are_off(void **state) {
    (void)state;
    static const struct {
        const char *setting, *kept;
        double n_credits;
    } CASES[] = {
        {"skills.utility=not_in_retrieval", "good", 1},
        {"skills.utility=off", "young", 0},
        {"skills.prune_every=0", "good young", 1},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        Fixture *fixture = fixture_create();
        fixture->options.skills.capacity = 1;
        change_setting(fixture, CASES[i].setting);
        load_bank(fixture, SKILL("good", "[1]", ",'utility':1") "," SKILL("young", "[1]", ""),
                  SKILL("S", "[1]", ""));
        play_outcomes(fixture, "[1]", "WW");
        finish_step(fixture, 10);
        assert_pool(fixture, "task_skills", CASES[i].kept);
        assert_true(skill_number(fixture, "S", "retrieval_count") == CASES[i].n_credits);
        fixture_destroy(fixture);
    }
}

static void a_credit_for_a_pruned_skill_is_dropped(void **state) {
    Memory *memory = ((Fixture *)*state)->memory;
    cJSON *items = parse_quoted("[{'credits':[{'skill_id':'step_009','credit':1}]}]");
    Error err;
    assert_true(memory->apply(memory, items, 1, &err));
    AUTO_JSON cJSON *metrics = cJSON_CreateObject();
    memory->report(memory, metrics, 1);
    assert_true(json_number(metrics, "skills/credited", -1) == 0);
    cJSON_Delete(items);
}

enum { N_GROUPS = 6, N_RANKS = 2, N_STEPS = 12 };

static Fixture *create_busy_fixture(void) {
    Fixture *fixture = fixture_create();
    fixture->options.skills.beta = 0.3;
    fixture->options.skills.min_similarity = 0.2;
    fixture->options.skills.reflect_groups = 2;
    fixture->options.skills.capacity = 5;
    fixture->options.skills.prune_every = fixture->options.skills.protect_steps = 2;
    return fixture;
}

static void play_random_group(Fixture *fixture, int step, int index) {
    Rng rng = {.key = rng_derive((uint64_t)step, (uint64_t)index)};
    char *task = text_format("task %zu", rng_below(&rng, 20)), outcomes[7] = {0};
    for (size_t e = 0; e + 1 < sizeof outcomes; e++) outcomes[e] = "WWWLLLLE"[rng_below(&rng, 8)];
    play_outcomes(fixture, task, outcomes);
    free(task);
}

static cJSON *run_random_step(Fixture *fixture, int step) {
    for (int g = 0; g < N_GROUPS; g++) play_random_group(fixture, step, g);
    return report_step(fixture, step);
}

/* What the lone reviewer collected, which is what the ranks would get from each other. */
static cJSON *whole_list;

static cJSON *collect_and_keep(ModelClient *client, const Groups *groups, cJSON *items) {
    (void)groups;
    (void)client;
    cJSON_Delete(whole_list);
    whole_list = cJSON_Duplicate(items, true);
    return items;
}

static cJSON *collect_kept(ModelClient *client, const Groups *groups, cJSON *items) {
    (void)groups;
    (void)client;
    cJSON_Delete(items);
    return cJSON_Duplicate(whole_list, true);
}

static void reviewers_that_share_the_groups_agree_with_one(void **state) {
    (void)state;
    Fixture *alone = create_busy_fixture();
    Fixture *ranks[N_RANKS] = {create_busy_fixture(), create_busy_fixture()};
    alone->embedder.client.collect = collect_and_keep;
    ranks[0]->embedder.client.collect = ranks[1]->embedder.client.collect = collect_kept;
    for (int step = 1; step <= N_STEPS; step++) {
        cJSON_Delete(run_random_step(alone, step));
        for (int g = 0; g < N_GROUPS; g++) {
            play_random_group(ranks[g % N_RANKS], step, g);
            VEC_LAST(&ranks[g % N_RANKS]->groups).index = (size_t)g;
        }
        cJSON *shares[N_RANKS] = {review_groups(ranks[0], step), review_groups(ranks[1], step)};
        cJSON *items = cJSON_CreateArray();
        for (int g = 0; g < N_GROUPS; g++)
            cJSON_AddItemToArray(items, cJSON_DetachItemFromArray(shares[g % N_RANKS], 0));
        for (size_t r = 0; r < N_RANKS; r++) {
            Error err;
            assert_ok(ranks[r]->memory->apply(ranks[r]->memory, items, step, &err), &err);
            assert_same_bank(ranks[r], alone);
            cJSON_Delete(shares[r]);
        }
        cJSON_Delete(items);
    }
    cJSON_Delete(whole_list);
    fixture_destroy(alone);
    fixture_destroy(ranks[0]);
    fixture_destroy(ranks[1]);
}

/* Before every step, a new Memory loads the printed bank, and then recalls and reviews in vain. */
static void resuming_recalling_and_reviewing_leave_no_trace(void **state) {
    (void)state;
    Fixture *steady = create_busy_fixture();
    double n_pruned = 0, n_credited = 0;
    for (int step = 1; step <= N_STEPS; step++) {
        Fixture *resumed = create_busy_fixture();
        char *text = print_bank(steady);
        cJSON *saved = NULL;
        Error err;
        assert_ok(json_parse(&saved, text, strlen(text), &err), &err);
        assert_ok(resumed->memory->load(resumed->memory, saved, &err), &err);
        for (int g = 0; g < N_GROUPS; g++) play_random_group(resumed, N_STEPS + step, g);
        cJSON_Delete(review_groups(resumed, step));

        cJSON *expected = run_random_step(steady, step), *metrics = run_random_step(resumed, step);
        assert_same_bank(resumed, steady);
        assert_true(cJSON_Compare(metrics, expected, true));
        n_pruned += json_number(metrics, "skills/pruned", 0);
        n_credited += json_number(metrics, "skills/credited", 0);
        cJSON_Delete(expected);
        cJSON_Delete(metrics);
        cJSON_Delete(saved);
        free(text);
        fixture_destroy(resumed);
    }
    assert_true(n_pruned > 0 && n_credited > 0);
    fixture_destroy(steady);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(methods_give_the_memory_they_name),
        FIXTURE_TEST(errors_earn_no_credit),
        cmocka_unit_test(only_a_skill_arm_below_the_threshold_is_reflected_on),
        FIXTURE_TEST(duplicates_are_dropped_and_use_no_id),
        FIXTURE_TEST(pruning_keeps_to_its_schedule_and_spares_the_young),
        FIXTURE_TEST(a_pruned_id_is_not_reused_after_reloading),
        FIXTURE_TEST(only_a_pool_that_is_on_is_written),
        FIXTURE_TEST(without_a_baseline_arm_the_credit_is_success),
        cmocka_unit_test(utilities_are_kept_and_prune_unless_they_are_off),
        FIXTURE_TEST(a_credit_for_a_pruned_skill_is_dropped),
        cmocka_unit_test(reviewers_that_share_the_groups_agree_with_one),
        cmocka_unit_test(resuming_recalling_and_reviewing_leave_no_trace),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
