/* The self reflector, with a scripted model. test_self_reflector.py has it on a real one. */
#include "skillbank/methods.h"
#include "skillbank/reflectors/reflector.h"
#include "tests/skillbank/fixture.h"

/* It picks the first of any options. */
typedef struct {
    ModelClient client;
    size_t room_bytes;
    bool is_rich;          /* the episodes have instructions, admissible actions and rewards */
    const char *reply;     /* to a free question */
    const char *mute_from; /* but to one that is begun so, it says: */
    const char *mute_reply;
    int n_mute;              /* this many times */
    int n_calls, n_readings; /* calls that were shown the transcripts */
    Strings messages;
    VEC(uint64_t) keys;
} Model;

static bool fits(ModelClient *client, const ChatRequest *question, int max_tokens) {
    return strlen(question->message) + strlen(question->begun) + (size_t)max_tokens <=
           ((Model *)client)->room_bytes;
}

static bool generate(ModelClient *client, ChatRequest *questions, size_t n,
                     const ChatRequestOptions *options, Error *err) {
    (void)err;
    Model *model = (Model *)client;
    assert_false(options->with_adapter);
    model->n_calls++;
    model->n_readings += strstr(questions[0].message, "End: ") != NULL;
    for (ChatRequest *question = questions; question < questions + n; question++) {
        assert_true(fits(client, question, options->max_tokens));
        for (size_t k = 0; k < model->keys.n; k++)
            assert_true(model->keys.items[k] != question->key);
        VEC_PUSH(&model->keys, question->key);
        strings_add(&model->messages, question->message);
        bool is_mute = model->mute_from && text_starts_with(question->begun, model->mute_from) &&
                       model->n_mute-- > 0;
        question->reply = alloc_string(question->options ? question->options->items[0]
                                       : is_mute         ? model->mute_reply
                                                         : model->reply);
    }
    return true;
}

static Transcript walk(int n_turns, const char *action, bool is_rich) {
    static char *ways[] = {"up", "down"};
    static const Strings LISTED = {.items = ways, .n = COUNT_OF(ways)}, UNLISTED = {0};
    Transcript transcript = {0};
    for (int t = 0; t <= n_turns; t++) {
        AUTO_FREE char *room = text_format("room %d%300s", t + 1, ".");
        if (t < n_turns)
            transcript_add_turn(&transcript, room, is_rich ? &LISTED : &UNLISTED, action,
                                is_rich ? 0.1 + 0.2 : 0);
        else
            transcript_add_observation(&transcript, room);
    }
    return transcript;
}

static Reflection reflect(Model *model, int n_turns) {
    MethodOptions options;
    config_init(CONFIG_OF(METHOD_ROWS, &options));
    model->client = (ModelClient){.generate = generate, .fits = fits};
    options.skills.reflector.kind = REFLECTOR_SELF;
    AUTO_FREE char *rules = text_format("Climb.%3000s", "Do not fall.");
    RolloutPair evidence = {.instructions = model->is_rich ? rules : "",
                            .task = "leave",
                            .failure = walk(n_turns, "down", model->is_rich),
                            .success = walk(2, "up", model->is_rich)};
    Reflector *reflector = self_reflector_create(&options.skills.reflector, &model->client);
    Reflection lesson = {.wrong_turn = -1};
    Error err;
    assert_ok(reflector->reflect(reflector, &lesson, &evidence, 1, &err), &err);
    reflector->destroy(reflector);
    transcript_free(&evidence.failure);
    transcript_free(&evidence.success);
    config_free(CONFIG_OF(METHOD_ROWS, &options));
    return lesson;
}

static void finish(Model *model, Reflection *lesson) {
    reflection_free(lesson);
    strings_free(&model->messages);
    VEC_FREE(&model->keys);
}

static void three_rounds_read_the_transcripts_once(void **state) {
    (void)state;
    Model model = {.room_bytes = 10000, .reply = "  go\tup\r"};
    Reflection lesson = reflect(&model, 3);
    assert_int_equal(model.n_calls, 3);
    assert_int_equal(model.n_readings, 1);
    assert_string_equal(model.messages.items[0], model.messages.items[1]);
    assert_contains(model.messages.items[2], "A success did: up, up\nYou saw: room 1 ");
    assert_contains(model.messages.items[3], "Advice: go up\n");
    assert_int_equal(lesson.wrong_turn, 0);
    for (PoolKind kind = 0; kind < N_POOLS; kind++) {
        assert_string_equal(lesson.skills[kind].title, "go up");
        assert_string_equal(lesson.skills[kind].principle, "go up");
        assert_string_equal(lesson.skills[kind].when_to_apply, "go up");
    }
    assert_null(lesson.failure);
    finish(&model, &lesson);
}

static void in_any_room_it_names_a_turn_that_was_shown_or_says_why_not(void **state) {
    (void)state;
    int n_shortened = 0, n_failed = 0;
    for (size_t room = 50; room < 8000; room += room / 8) {
        Model model = {.room_bytes = room, .reply = "go up"};
        Reflection lesson = reflect(&model, 30);
        if (lesson.failure) {
            assert_contains(lesson.failure, "raise rollout.max_prompt_tokens");
            assert_true(room < 400);
            n_failed++;
        } else {
            char *line = text_format("Failure:\n%d. room", lesson.wrong_turn + 1);
            assert_contains(model.messages.items[0], line);
            free(line);
            assert_non_null(lesson.skills[POOL_TASK].title);
            assert_non_null(lesson.skills[POOL_STEP].title);
            n_shortened += lesson.wrong_turn > 0;
        }
        finish(&model, &lesson);
    }
    assert_true(n_shortened > 0 && n_failed > 0);
}

static void it_reads_the_rules_the_admissible_actions_and_the_rewards(void **state) {
    (void)state;
    Model model = {.room_bytes = 10000, .reply = "go up", .is_rich = true};
    Reflection lesson = reflect(&model, 3);
    const char *review = model.messages.items[0], *step = model.messages.items[2];
    assert_true(text_starts_with(review, "Rules: Climb. "));
    assert_contains(review, "Do not fall.\nTask: leave\nFailure:\n1. room 1 ");
    assert_contains(review, ". [up; down] -> down (reward 0.3)\n2. room 2 ");
    assert_contains(step, "Do not fall.\nTask: leave\n");
    assert_contains(step, "\nYou could: up; down\nYour mistake: down\nIts result: room 2 ");
    assert_contains(step, ". (reward 0.3)\nWhat should");
    finish(&model, &lesson);
}

static void long_rules_give_way_in_little_room(void **state) {
    (void)state;
    Model model = {.room_bytes = 600, .reply = "go up", .is_rich = true};
    Reflection lesson = reflect(&model, 3);
    assert_null(lesson.failure);
    assert_true(text_starts_with(model.messages.items[0], "Rules: Climb. "));
    assert_contains(model.messages.items[0], "-> down (reward 0.3)\nEnd: ");
    finish(&model, &lesson);
}

static void a_field_that_says_nothing_is_drawn_again(void **state) {
    (void)state;
    const char *const replies[] = {"", " \t", "...", "follow these steps:"};
    for (size_t i = 0; i < COUNT_OF(replies); i++) {
        Model model = {.room_bytes = 10000,
                       .reply = "go up",
                       .mute_from = "At such",
                       .mute_reply = replies[i],
                       .n_mute = 2};
        Reflection lesson = reflect(&model, 3);
        assert_string_equal(lesson.skills[POOL_STEP].principle, "go up");
        assert_null(lesson.failure);
        finish(&model, &lesson);
    }
}

static void a_skill_with_a_field_that_stays_empty_is_dropped(void **state) {
    (void)state;
    const char *const fields[] = {"At such", "Title", "The advice"};
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        Model model = {.room_bytes = 10000,
                       .reply = "go up",
                       .mute_from = fields[i],
                       .mute_reply = "",
                       .n_mute = 100};
        Reflection lesson = reflect(&model, 3);
        assert_null(lesson.skills[POOL_STEP].title);
        assert_int_equal(lesson.skills[POOL_TASK].title != NULL, i == 0);
        assert_contains(lesson.failure, "left a field empty");
        finish(&model, &lesson);
    }
}

static void a_failure_with_no_turns_gives_only_a_task_skill(void **state) {
    (void)state;
    Model model = {.room_bytes = 10000, .reply = "go up"};
    Reflection lesson = reflect(&model, 0);
    assert_non_null(lesson.skills[POOL_TASK].title);
    assert_null(lesson.skills[POOL_STEP].title);
    finish(&model, &lesson);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(three_rounds_read_the_transcripts_once),
        cmocka_unit_test(in_any_room_it_names_a_turn_that_was_shown_or_says_why_not),
        cmocka_unit_test(it_reads_the_rules_the_admissible_actions_and_the_rewards),
        cmocka_unit_test(long_rules_give_way_in_little_room),
        cmocka_unit_test(a_field_that_says_nothing_is_drawn_again),
        cmocka_unit_test(a_skill_with_a_field_that_stays_empty_is_dropped),
        cmocka_unit_test(a_failure_with_no_turns_gives_only_a_task_skill),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
