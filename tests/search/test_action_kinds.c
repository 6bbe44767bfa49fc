/* Responses where there are two kinds of action: where they end, and which action they hold. */
#include "engine/rollout/prompt.h"
#include "tests/engine/rig.h"

static const Env ENV = {
    .instructions = "Ask.",
    .syntax = {.kinds = {{"<s>", "</s>", "query"}, {"<a>", "</a>", "answer"}}, .keeps_tags = true}};
static const char REASONING[] = "rollout.response=reasoning rollout.constrain=false",
                  BARE[] = "rollout.response=action rollout.constrain=false";

/* Offers `text` to a constraint a byte at a time, and fills the turn with as much as it takes. */
static void respond(Turn *turn, const Rig *rig, const char *text) {
    Prompter prompter = {&rig->settings.engine.rollout, &ENV, &rig->engine->policy.vocabulary};
    Request request = response_request(&prompter, turn);
    TokenConstraint constraint;
    expect_ok(constraint_start(&constraint, prompter.vocabulary, &request, 0, &failure));
    for (; *text && !constraint.finished; text++)
        expect_ok(constraint_accept(&constraint, *text, -1, 0, &failure));
    constraint_free(&constraint);
    turn->response = response_to_text(&turn->sampled, prompter.vocabulary);
    response_extract_action(&prompter, turn);
}

static void a_response_ends_with_its_first_action(void **state) {
    (void)state;
    static const struct {
        const char *style, *taken, *left, *action;
        bool valid;
    } CASES[] = {
        {REASONING, "Hm. <s> Big  Ben </s>", "<a>x</a>", "<s> Big  Ben </s>", true},
        {REASONING, "Hm. <a>X</a>", "<s>y</s>", "<a>X</a>", true},
        {REASONING, "Hm. </s></a><s>y</s>", "more", "<s>y</s>", true},
        {REASONING, "Hm. <s><a>x</a></S></s>", "more", "<s><a>x</a></S></s>", true},
        {REASONING, "No <s> needed. <a>x</a>", "", "<a>x</a>", true},
        {REASONING, "<a>x</a>", "more", "<a>x</a>", false},
        {REASONING, "Hm. <s> </s>", "more", "<s> </s>", false},
        {REASONING, "Hm. <s>y</a>", "", "", false},
        {REASONING, "Hm. <action>x</action>", "", "", false},
        {BARE, "<s>y</s>", "more", "<s>y</s>", true},
        {BARE, "So <a>x</a>", "more", "<a>x</a>", true},
        {BARE, "x", "", "", false},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        Rig *rig = rig_open(CASES[i].style);
        Turn turn = {0};
        char *offered = text_format("%s%s", CASES[i].taken, CASES[i].left);
        respond(&turn, rig, offered);
        assert_string_equal(turn.response, CASES[i].taken);
        assert_string_equal(turn.action, CASES[i].action);
        assert_int_equal(turn.valid, CASES[i].valid);
        free(offered);
        turn_free(&turn);
        rig_close(rig);
    }
}

static void a_constrained_bare_response_chooses_its_tag_and_goes_on_freely(void **state) {
    (void)state;
    Rig *rig = rig_open("rollout.response=action rollout.constrain=true");
    Turn turn = {0};
    respond(&turn, rig, "ax</a>more");
    assert_string_equal(turn.response, "<a>x</a>");
    assert_true(turn.valid);
    const size_t n_choices[] = {1, 2, 1, 0, 0, 0, 0, 0};
    for (size_t i = 0, n_allowed = 0; i < COUNT_OF(n_choices); i++) {
        response_allowed(&turn.sampled, i, &n_allowed);
        assert_int_equal(n_allowed, n_choices[i]);
    }
    turn_free(&turn);
    rig_close(rig);
}

static void the_prompt_names_both_kinds_and_shows_earlier_searches(void **state) {
    (void)state;
    Rig *rig = rig_open("rollout.response=reasoning rollout.window=2");
    Turn turns[] = {{.observation = "none", .action = "<s>One</s>"},
                    {.observation = "first <a>x</a>", .action = "<s>Two</s>"},
                    {.observation = "second"}};
    Episode episode = {.task = "Why?", .turns = {turns, COUNT_OF(turns), 0}};
    Ids ids = {0};
    int n_dropped = 0;
    expect_ok(prompt_render(
        &(Prompter){&rig->settings.engine.rollout, &ENV, &rig->engine->policy.vocabulary}, &ids,
        &n_dropped, &episode, 2, false, &failure));
    Text text = {0};
    tokenizer_decode(rig->engine->policy.vocabulary.tokenizer, &text, ids.items, ids.n);
    assert_non_null(strstr(text.items, "one action, as <s>query</s> or <a>answer</a>."));
    assert_non_null(strstr(text.items, "You did: <s>One</s>\nEarlier: first <a>x</a>\n"
                                       "You did: <s>Two</s>\nNow: second"));
    VEC_FREE(&text);
    VEC_FREE(&ids);
    rig_close(rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_response_ends_with_its_first_action),
        cmocka_unit_test(a_constrained_bare_response_chooses_its_tag_and_goes_on_freely),
        cmocka_unit_test(the_prompt_names_both_kinds_and_shows_earlier_searches),
    };
    return cmocka_run_group_tests(tests, rig_set_up, rig_tear_down);
}
