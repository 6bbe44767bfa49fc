/* Which turns a long chat keeps, and what finding them costs. The linker sends chat_encode here. */
#include "engine/rollout/prompt.h"
#include "tests/engine/rig.h"

enum { N_TURNS = 4096, LIMIT = 2000 };

static size_t n_messages_encoded;

__typeof__(chat_encode) real_encode __asm__("__real_chat_encode");
__typeof__(chat_encode) counting_encode __asm__("__wrap_chat_encode");

bool counting_encode(const Chat *chat, Ids *ids, const Message *messages, size_t n_messages,
                     bool open_reply, Error *err) {
    n_messages_encoded += n_messages;
    return real_encode(chat, ids, messages, n_messages, open_reply, err);
}

typedef struct {
    Rig *rig;
    Episode episode;
} LongChat;

/* Observations and memories differ in length, so the number of turns that fit goes up and down. */
static LongChat long_chat_open(void) {
    LongChat chat = {rig_open("rollout.history=chat"), {.task = alloc_string("Read on.")}};
    chat.rig->settings.engine.rollout.max_prompt_tokens = LIMIT;
    for (int t = 0; t < N_TURNS; t++)
        VEC_PUSH(&chat.episode.turns, (Turn){.observation = text_format("%*d", 5 + t * t % 41, t),
                                             .memory = text_format("%*s", t * 37 % 300, "hint"),
                                             .response = alloc_string("on")});
    return chat;
}

static void long_chat_close(LongChat *chat) {
    episode_free(&chat->episode);
    rig_close(chat->rig);
}

/* Returns the turns that were dropped. */
static size_t render(Ids *ids, LongChat *chat, size_t turn, bool with_memory) {
    const Rig *rig = chat->rig;
    Prompter prompter = {&rig->settings.engine.rollout, rig->context->env,
                         &rig->engine->policy.vocabulary};
    int n_dropped = 0;
    expect_ok(
        prompt_render(&prompter, ids, &n_dropped, &chat->episode, turn, with_memory, &failure));
    assert_true(ids->n <= LIMIT);
    return (size_t)n_dropped;
}

static void a_long_chat_seldom_moves_its_start_and_keeps_a_third_of_the_room(void **state) {
    (void)state;
    LongChat chat = long_chat_open();
    AUTO_FREE Ids ids = {0};
    for (int with_memory = 0; with_memory < 2; with_memory++) {
        bool is_start[200] = {0};
        size_t n_starts = 0;
        for (size_t t = 50; t < COUNT_OF(is_start); t++) {
            size_t n_dropped = render(&ids, &chat, t, with_memory);
            assert_true(n_dropped > 0 && ids.n > LIMIT / 3);
            n_starts += !is_start[n_dropped];
            is_start[n_dropped] = true;
        }
        assert_in_range(n_starts, 2, 150 / 8 + 1);
    }
    long_chat_close(&chat);
}

static void a_late_turn_takes_a_few_prompts_work_with_no_earlier_turn_rendered(void **state) {
    (void)state;
    LongChat chat = long_chat_open();
    AUTO_FREE Ids ids = {0};
    for (size_t t = N_TURNS - 1; t >= N_TURNS - 32; t--) {
        n_messages_encoded = 0;
        size_t n_kept = t - render(&ids, &chat, t, true);
        assert_in_range(n_messages_encoded, 2 * n_kept, 1000); /* about 60 fit, of 8,192 */
    }
    long_chat_close(&chat);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_chat_seldom_moves_its_start_and_keeps_a_third_of_the_room),
        cmocka_unit_test(a_late_turn_takes_a_few_prompts_work_with_no_earlier_turn_rendered),
    };
    return cmocka_run_group_tests(tests, rig_set_up, rig_tear_down);
}
