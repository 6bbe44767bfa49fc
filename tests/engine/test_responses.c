/* How a response is constrained, where it ends, and which action it holds. */
#include "engine/rollout/prompt.h"
#include "tests/engine/rig.h"

static char *ACTIONS[] = {"go", "go north", "look"};
static const Strings OPTIONS = {ACTIONS, COUNT_OF(ACTIONS), 0};
static const char *const STOPS[] = {"\nNow:", NULL};
static const ActionSyntax SYNTAX = {.kinds = {{"<action>", "</action>", "action"}}, .stops = STOPS};
enum { END_OF_TURN = 257 };

typedef struct {
    Rig *rig;
    TokenConstraint constraint;
    Response response;
} Trial;

static void begin(Trial *trial, int max_tokens, ResponseRules rules) {
    *trial = (Trial){.rig = rig_open("")};
    Request request = {
        .params = {.max_tokens = max_tokens, .stops = rules.kinds == SYNTAX.kinds ? STOPS : NULL},
        .rules = rules,
        .response = &trial->response};
    expect_ok(constraint_start(&trial->constraint, &trial->rig->engine->policy.vocabulary, &request,
                               0, &failure));
}

static void accept_token(Trial *trial, int32_t token) {
    assert_false(trial->constraint.finished);
    expect_ok(constraint_accept(&trial->constraint, token, -1, 0, &failure));
}

static void accept_text(Trial *trial, const char *text) {
    for (; *text; text++) accept_token(trial, *text);
}

static void expect_allowed(const Trial *trial, int32_t first, int32_t second) {
    assert_int_equal(trial->constraint.allowed.n, 2);
    assert_int_equal(trial->constraint.allowed.items[0], first);
    assert_int_equal(trial->constraint.allowed.items[1], second);
}

static void expect_end(Trial *trial, const char *text, size_t n_targets, bool cut_off) {
    assert_true(trial->constraint.finished);
    char *spelt = response_to_text(&trial->response, &trial->rig->engine->policy.vocabulary);
    assert_string_equal(spelt, text);
    assert_int_equal(example_count_targets(&(Example){.response = &trial->response}), n_targets);
    assert_int_equal(trial->response.cut_off, cut_off);
    free(spelt);
    constraint_free(&trial->constraint);
    response_free(&trial->response);
    rig_close(trial->rig);
}

static void an_action_may_be_a_prefix_of_another(void **state) {
    (void)state;
    Trial trial;
    begin(&trial, 20, (ResponseRules){.options = &OPTIONS});
    expect_allowed(&trial, 'g', 'l');
    accept_text(&trial, "g");
    expect_allowed(&trial, ' ', END_OF_TURN);
    accept_token(&trial, END_OF_TURN);
    expect_end(&trial, "go", 2, false);
}

static void a_lone_action_needs_no_sampling(void **state) {
    (void)state;
    Trial trial;
    begin(&trial, 20, (ResponseRules){.options = &(Strings){ACTIONS + 2, 1, 0}});
    expect_end(&trial, "look", 0, false);
}

static void reasoning_is_free_and_the_tagged_action_is_not(void **state) {
    (void)state;
    Trial trial;
    begin(&trial, 40, (ResponseRules){.kinds = SYNTAX.kinds, .options = &OPTIONS});
    accept_text(&trial, "hm <actio");
    assert_int_equal(trial.constraint.allowed.n, 0);
    accept_text(&trial, "ng");
    expect_allowed(&trial, ' ', '<');
    accept_text(&trial, " ");
    expect_end(&trial, "hm <action>go north</action>", strlen("hm <action") + 2, false);
}

static void a_free_response_ends_at_a_tag_a_stop_string_or_the_limit(void **state) {
    (void)state;
    const char *texts[] = {"a<action>b</action>", "a\nNow:", "exactly twenty bytes"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        Trial trial;
        begin(&trial, 20, (ResponseRules){.kinds = SYNTAX.kinds});
        accept_text(&trial, texts[i]);
        expect_end(&trial, texts[i], strlen(texts[i]), i == 2);
    }
}

static void a_closing_tag_counts_only_after_the_opening_one(void **state) {
    (void)state;
    static const ActionSyntax BY_LINE = {.kinds = {{"Action: ", "\n", NULL}}},
                              BY_BARS = {.kinds = {{"|", "|", NULL}}};
    Trial trial;
    begin(&trial, 40, (ResponseRules){.kinds = BY_LINE.kinds});
    accept_text(&trial, "a\nAction: b\n");
    expect_end(&trial, "a\nAction: b\n", strlen("a\nAction: b\n"), false);
    begin(&trial, 40, (ResponseRules){.kinds = BY_BARS.kinds, .options = &OPTIONS});
    accept_text(&trial, "hm |l");
    expect_end(&trial, "hm |look|", strlen("hm |l"), false);
}

static void a_draft_in_a_thought_ends_nothing_and_is_not_constrained(void **state) {
    (void)state;
    const char *draft = "<action>fly</action>\nNow:</think>";
    for (int is_opened = 0; is_opened < 2; is_opened++) {
        Trial trial;
        begin(&trial, 90,
              (ResponseRules){
                  .kinds = SYNTAX.kinds, .options = &OPTIONS, .starts_in_thought = is_opened});
        char *thought = text_format("%s%s", is_opened ? "" : "<think>", draft);
        for (const char *at = thought; *at; at++) {
            assert_int_equal(trial.constraint.allowed.n, 0);
            accept_token(&trial, *at);
        }
        accept_text(&trial, "<action");
        expect_allowed(&trial, 'g', 'l');
        accept_text(&trial, "l");
        char *whole = text_format("%s<action>look</action>", thought);
        expect_end(&trial, whole, strlen(thought) + strlen("<actionl"), false);
        free(whole);
        free(thought);
    }
}

static void any_stop_token_ends_the_turn_and_is_trained_on(void **state) {
    (void)state;
    for (int32_t stop = END_OF_TURN; stop < END_OF_TURN + 2; stop++) {
        Trial trial;
        begin(&trial, 20, (ResponseRules){0});
        VEC_PUSH(&trial.rig->engine->policy.vocabulary.stop_ids, END_OF_TURN + 1);
        accept_text(&trial, "hi");
        accept_token(&trial, stop);
        expect_end(&trial, "hi", 3, false);
    }
}

static void actions_are_extracted_and_judged(void **state) {
    (void)state;
    static const struct {
        const char *style, *response, *action;
        bool valid;
    } CASES[] = {
        {"reasoning", "Hm. <action> Take\n  MUG </action> <action>x</action>", "take mug", true},
        {"reasoning", "Hm. <action>fly</action>", "fly", true},
        {"reasoning", " \n<action>look</action>", "look", false},
        {"reasoning", "<think>\n\n</think><action>look</action>", "look", false},
        {"reasoning", "Hm. <action>look", "", false},
        {"reasoning", "Hm. </action>look<action>", "", false},
        {"reasoning", "Hm. <action> </action>", "", false},
        {"reasoning", "<think><action>a</action>?</think><action>b</action>", "b", true},
        {"reasoning", "<think>x</think><think><action>a</action></think><action>b</action>", "b",
         true},
        {"reasoning", "<think>I could say <action>a</action>", "", false},
        {"reasoning", "Hm. <action>say <think></action>", "say <think>", true},
        {"action", "<think>red?</think>\n\nblue", "blue", true},
        {"action", "red?</think>blue", "blue", true},
        {"action", "<think>red", "", false},
        {"action", " Go\tNorth\n", "go north", true},
        {"action", " \n", "", false},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        RolloutOptions options = {.response =
                                      config_find_name(RESPONSE_STYLE_NAMES, CASES[i].style),
                                  .fold_actions = FOLD_ALWAYS};
        Turn turn = {.response = alloc_string(CASES[i].response)};
        response_extract_action(&(Prompter){&options, &(Env){.syntax = SYNTAX}, &(Vocabulary){0}},
                                &turn);
        assert_string_equal(turn.action, CASES[i].action);
        assert_int_equal(turn.valid, CASES[i].valid);
        turn_free(&turn);
    }
}

static void an_own_environment_gets_the_answer_as_written(void **state) {
    (void)state;
    static const char *const CASES[][2] = {
        {"</think><action> SELECT  A\nFROM b </action>", "SELECT  A\nFROM b"},
        {"x</think><action>\n    a = 1\n    return a\n</action>", "    a = 1\n    return a"},
        {"x</think><action>\n  Yes\n</action>", "Yes"},
        {"<action>Draft</action></think><action>Final</action>", "Final"},
        {"<action>Draft</action>", ""},
    };
    RolloutOptions options = {.response = RESPONSE_REASONING, .fold_actions = FOLD_AUTO};
    Env env = {.syntax = SYNTAX, .is_users_own = true};
    Prompter prompter = {&options, &env, &(Vocabulary){.opens_thought = true}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        Turn turn = {.response = alloc_string(CASES[i][0])};
        response_extract_action(&prompter, &turn);
        assert_string_equal(turn.action, CASES[i][1]);
        assert_int_equal(turn.valid, i > 0 && *CASES[i][1]);
        turn_free(&turn);
    }
    Turn turn = {.actions = {(char *[]){"A", "a", " b", "C"}, 4, 0}, .action = "a"};
    assert_string_equal(response_find_admissible(&prompter, &turn), "a");
    turn.action = "b";
    assert_string_equal(response_find_admissible(&prompter, &turn), " b");
    turn.action = "c";
    assert_null(response_find_admissible(&prompter, &turn));
    env.is_users_own = false;
    assert_string_equal(response_find_admissible(&prompter, &turn), "C");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_action_may_be_a_prefix_of_another),
        cmocka_unit_test(a_lone_action_needs_no_sampling),
        cmocka_unit_test(reasoning_is_free_and_the_tagged_action_is_not),
        cmocka_unit_test(a_free_response_ends_at_a_tag_a_stop_string_or_the_limit),
        cmocka_unit_test(a_closing_tag_counts_only_after_the_opening_one),
        cmocka_unit_test(a_draft_in_a_thought_ends_nothing_and_is_not_constrained),
        cmocka_unit_test(an_own_environment_gets_the_answer_as_written),
        cmocka_unit_test(any_stop_token_ends_the_turn_and_is_trained_on),
        cmocka_unit_test(actions_are_extracted_and_judged),
    };
    return cmocka_run_group_tests(tests, rig_set_up, rig_tear_down);
}
