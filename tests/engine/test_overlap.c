/* Running ahead of the samples, and padding batches for graphs, change no result. The CPU does both
 * only when told to, and then to the bit. */
#include <math.h>

#include "tests/engine/rig.h"

enum { N_TALKS = 40, N_TURNS = 3, N_FIRST_TALKS = 25, MAX_TOKENS = 24, N_STOP_IDS = 6 };

static const char *const PROMPTS[] = {"The shelf needs a hot egg.", "The shelf needs a pan.", "T"};
static char *ACTIONS[] = {"go", "go north", "look"};
static const Strings OPTIONS = {ACTIONS, COUNT_OF(ACTIONS), 0};
static const char *const STOPS[] = {"0", "1", "2", "3", "4", "5", NULL};
static const ActionKind WITH_STOPS[] = {{"<action>", "</action>", NULL}, {0}};
/* One byte opens each, so that a random model comes to it. A choice follows at once, or after a
 * forced token. */
static const ActionKind TAGS[][2] = {{{.open = "?", .close = ">"}},
                                     {{.open = "?[", .close = "]]"}}};

/* Each prompt holds the last one and its response. */
typedef struct {
    Ids prompts[N_TURNS];
    Response responses[N_TURNS];
    size_t index, n_turns;
    float temperature;
} Talk;

static Device *device_of(const Rig *rig) { return rig->engine->policy.decoder->device; }

/* It has more stop tokens than one. */
static Rig *open_rig(const char *overrides, Optimisations uses) {
    char *all = text_format("rollout.max_prompt_tokens=80 rollout.max_response_tokens=%d %s",
                            MAX_TOKENS, overrides);
    Rig *rig = rig_open(all);
    device_of(rig)->uses = uses;
    for (int32_t id = 1; id <= N_STOP_IDS; id++)
        VEC_PUSH(&rig->engine->policy.vocabulary.stop_ids, id);
    free(all);
    return rig;
}

static Request request_of(size_t index) {
    SamplingParams params = {.max_tokens = MAX_TOKENS};
    if (index % 20 == 0) return (Request){.params = params, .rules.options = &OPTIONS};
    if (index % 4 == 0) return (Request){.params.max_tokens = 1 + (int)index % 7};
    params.stops = index % 4 == 1 ? STOPS : NULL;
    if (params.stops) return (Request){.params = params, .rules.kinds = WITH_STOPS};
    return (Request){.params = params, .rules = {.kinds = TAGS[index % 2], .options = &OPTIONS}};
}

static void start_turn(const Rig *rig, Talk *talk, Request request, uint64_t key) {
    size_t t = talk->n_turns++;
    Ids *prompt = &talk->prompts[t];
    if (t == 0) {
        *prompt = rig_encode(rig, PROMPTS[talk->index % COUNT_OF(PROMPTS)]);
    } else {
        ids_append(prompt, talk->prompts[t - 1].items, talk->prompts[t - 1].n);
        ids_append(prompt, talk->responses[t - 1].ids.items, talk->responses[t - 1].ids.n);
        VEC_PUSH(prompt, '?');
    }
    request.prompt = prompt;
    request.params.temperature = talk->temperature;
    request.params.key = key;
    request.params.records_teacher = talk->index % 3 != 1;
    request.response = &talk->responses[t];
    request.user = talk;
    expect_ok(scheduler_submit(rig->engine->scheduler, &request, &failure));
}

/* Talks that are 9 apart begin with one prompt and one key, and so with the same tokens. */
static void start_mixed_turn(const Rig *rig, Talk *talk) {
    start_turn(rig, talk, request_of(talk->index),
               talk->n_turns ? talk->n_turns * N_TALKS + talk->index : talk->index % 9);
}

static Talk *create_talks(float temperature) {
    Talk *talks = NEW_ARRAY(Talk, N_TALKS);
    for (size_t i = 0; i < N_TALKS; i++) talks[i] = (Talk){.index = i, .temperature = temperature};
    return talks;
}

static void destroy_talks(Talk *talks) {
    for (size_t i = 0; i < N_TALKS; i++) {
        for (size_t t = 0; t < N_TURNS; t++) {
            VEC_FREE(&talks[i].prompts[t]);
            response_free(&talks[i].responses[t]);
        }
    }
    free(talks);
}

/* Some talks join midway, one at each step. */
static Talk *hold_talks(const Rig *rig, float temperature) {
    Scheduler *scheduler = rig->engine->scheduler;
    Talk *talks = create_talks(temperature);
    scheduler_set_weights(scheduler, policy_model(&rig->engine->policy), 0);
    size_t n_begun = 0;
    while (n_begun < N_FIRST_TALKS) start_mixed_turn(rig, &talks[n_begun++]);
    while (scheduler_is_busy(scheduler)) {
        RequestOutputs outputs;
        expect_ok(scheduler_step(scheduler, &outputs, &failure));
        for (size_t i = 0; i < outputs.n; i++) {
            Talk *talk = outputs.items[i].user;
            if (outputs.items[i].finish_reason && talk->n_turns < N_TURNS)
                start_mixed_turn(rig, talk);
        }
        if (n_begun < N_TALKS) start_mixed_turn(rig, &talks[n_begun++]);
    }
    return talks;
}

static void expect_identical(const Talk *got, const Talk *wanted) {
    for (size_t i = 0; i < N_TALKS; i++) {
        assert_int_equal(got[i].n_turns, N_TURNS);
        for (size_t t = 0; t < N_TURNS; t++) {
            const Response *a = &got[i].responses[t], *b = &wanted[i].responses[t];
            assert_int_equal(a->ids.n, b->ids.n);
            assert_int_equal(a->cut_off, b->cut_off);
            assert_memory_equal(a->ids.items, b->ids.items, a->ids.n * sizeof(int32_t));
            assert_memory_equal(a->logprobs.items, b->logprobs.items, a->ids.n * sizeof(float));
            assert_int_equal(a->teacher.n, b->teacher.n);
            assert_memory_equal(a->teacher.items, b->teacher.items,
                                a->teacher.n * sizeof(TeacherToken));
        }
    }
}

static void expect_every_ending(const Talk *talks) {
    size_t n_cut_off = 0, n_stop_tokens = 0, n_stop_strings = 0, n_chosen = 0, n_forced = 0;
    for (size_t i = 0; i < N_TALKS; i++) {
        const ActionKind *syntax = request_of(i).rules.kinds;
        for (const Response *response = talks[i].responses; response < talks[i].responses + N_TURNS;
             response++) {
            int32_t last = VEC_LAST(&response->ids);
            n_cut_off += response->cut_off;
            if (response->cut_off) continue;
            n_stop_tokens += last <= N_STOP_IDS;
            n_stop_strings += syntax == WITH_STOPS && last >= '0' && last <= '5';
            n_chosen += syntax == TAGS[0] && last == '>';
            n_forced += syntax == TAGS[1] && last == ']';
        }
    }
    assert_true(n_cut_off && n_stop_tokens && n_stop_strings && n_chosen && n_forced);
}

static void samples_are_those_of_the_plain_path(void **state) {
    (void)state;
    static const char *const SIZES[] = {"rollout.max_episodes=40", "rollout.batch_tokens=11",
                                        "rollout.max_episodes=3", "rollout.kv_tokens=104",
                                        "rollout.kv_tokens=500"};
    static const Optimisations USES[] = {{.overlap = true, .graphs = true}, {.graphs = true}};
    /* At the first, the noise decides, so every ending comes up whatever the weights are. */
    static const float TEMPERATURES[] = {100, 1, 0};
    for (size_t t = 0; t < COUNT_OF(TEMPERATURES); t++) {
        Rig *rig = open_rig("", (Optimisations){0});
        Talk *wanted = hold_talks(rig, TEMPERATURES[t]);
        rig_close(rig);
        if (t == 0) expect_every_ending(wanted);
        for (size_t i = 0; i <= COUNT_OF(SIZES); i++) {
            rig = open_rig(SIZES[i % COUNT_OF(SIZES)], USES[i / COUNT_OF(SIZES)]);
            Talk *got = hold_talks(rig, TEMPERATURES[t]);
            expect_identical(got, wanted);
            destroy_talks(got);
            rig_close(rig);
        }
        destroy_talks(wanted);
    }
}

/* Returns the tokens computed for a free turn of each talk. */
static size_t hold_free_turn(const Rig *rig, Talk *talks, size_t n_talks, int max_tokens) {
    size_t n_before = scheduler_count_computed(rig->engine->scheduler);
    for (size_t i = 0; i < n_talks; i++)
        start_turn(rig, &talks[i], (Request){.params.max_tokens = max_tokens}, i);
    expect_ok(scheduler_finish(rig->engine->scheduler, &failure));
    return scheduler_count_computed(rig->engine->scheduler) - n_before;
}

/* Only a row that went ahead has computed a response's stop token. */
static void a_stop_wastes_one_row_and_the_next_turn_finds_every_page(void **state) {
    (void)state;
    Rig *rig = open_rig("rollout.max_episodes=40", (Optimisations){.overlap = true});
    Talk *talks = create_talks(1);
    scheduler_set_weights(rig->engine->scheduler, engine_base_model(rig->engine), 0);
    size_t n_computed = hold_free_turn(rig, talks, N_TALKS, MAX_TOKENS), n_cut_off = 0;
    size_t n_wanted = strlen(PROMPTS[0]) + strlen("pan.");
    for (size_t i = 0; i < N_TALKS; i++) {
        n_wanted += talks[i].responses[0].ids.n - talks[i].responses[0].cut_off;
        n_cut_off += talks[i].responses[0].cut_off;
    }
    assert_in_range(n_cut_off, 1, N_TALKS - 1);
    assert_int_equal(n_computed, n_wanted);
    assert_int_equal(hold_free_turn(rig, talks, N_TALKS, 1), N_TALKS + n_cut_off);
    destroy_talks(talks);
    rig_close(rig);
}

static void sequences_that_sampled_alike_end_on_the_same_pages(void **state) {
    (void)state;
    Rig *rig = open_rig("", (Optimisations){.overlap = true});
    rig->engine->policy.vocabulary.stop_ids.n = 0;
    Talk *talks = create_talks(0);
    talks[1].index = talks[0].index;
    scheduler_set_weights(rig->engine->scheduler, engine_base_model(rig->engine), 0);
    assert_int_equal(hold_free_turn(rig, talks, 2, 5), strlen(PROMPTS[0]) + 4 + 4);
    assert_int_equal(hold_free_turn(rig, talks, 2, 1), 2);
    destroy_talks(talks);
    rig_close(rig);
}

/* After one step a free token is still on its way, and a choice has been waited for. */
static void only_free_tokens_are_left_in_flight(void **state) {
    (void)state;
    Rig *rig = open_rig("", (Optimisations){.overlap = true});
    Talk *talks = create_talks(1);
    RequestOutputs outputs;
    for (size_t i = 0; i < 2; i++) {
        scheduler_drop_requests(rig->engine->scheduler);
        scheduler_set_weights(rig->engine->scheduler, engine_base_model(rig->engine), 0);
        start_turn(rig, &talks[i],
                   (Request){.params.max_tokens = 9, .rules.options = i ? &OPTIONS : NULL}, 0);
        expect_ok(scheduler_step(rig->engine->scheduler, &outputs, &failure));
    }
    assert_int_equal(talks[0].responses[0].ids.n, 0);
    assert_true(talks[1].responses[0].ids.n > 0);
    destroy_talks(talks);
    rig_close(rig);
}

static void logits_that_are_not_finite_are_an_error(void **state) {
    (void)state;
    Rig *rig = open_rig("", (Optimisations){.overlap = true});
    Adapter *adapter = rig->engine->policy.adapter;
    for (size_t i = 0; i < adapter->parameters.n_values; i++) adapter->params[i] = NAN;
    adapter_commit(adapter);
    Talk *talks = create_talks(1);
    scheduler_set_weights(rig->engine->scheduler, policy_model(&rig->engine->policy), 0);
    start_turn(rig, talks, (Request){.params.max_tokens = 9}, 0);
    assert_false(scheduler_finish(rig->engine->scheduler, &failure));
    assert_non_null(strstr(failure.message, "not finite"));
    destroy_talks(talks);
    rig_close(rig);
}

static void training_steps_are_those_of_the_plain_path(void **state) {
    (void)state;
    static const char *const KEYS[] = {"policy/loss", "policy/grad_norm", "tokens/computed"};
    const char *overrides =
        "rollout.constrain=false rollout.max_response_tokens=8 rollout.tasks=5 train.entropy=1";
    Rig *plain = rig_open(overrides), *ahead = rig_open(overrides);
    device_of(ahead)->uses = (Optimisations){.overlap = true, .graphs = true};
    Groups groups = {0};
    cJSON *wanted = rig_step(plain, &groups, 1), *got = rig_step(ahead, &groups, 1);
    assert_true(json_number(wanted, "tokens/computed", 0) >
                2 * plain->engine->plan.train_pass.max_tokens);
    for (size_t i = 0; i < COUNT_OF(KEYS); i++)
        assert_true(json_number(got, KEYS[i], NAN) == json_number(wanted, KEYS[i], NAN));
    assert_memory_equal(ahead->engine->policy.adapter->params,
                        plain->engine->policy.adapter->params,
                        plain->engine->policy.adapter->parameters.n_values * sizeof(float));
    cJSON_Delete(got);
    cJSON_Delete(wanted);
    groups_free(&groups);
    rig_close(ahead);
    rig_close(plain);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(samples_are_those_of_the_plain_path),
        cmocka_unit_test(a_stop_wastes_one_row_and_the_next_turn_finds_every_page),
        cmocka_unit_test(sequences_that_sampled_alike_end_on_the_same_pages),
        cmocka_unit_test(only_free_tokens_are_left_in_flight),
        cmocka_unit_test(logits_that_are_not_finite_are_an_error),
        cmocka_unit_test(training_steps_are_those_of_the_plain_path),
    };
    return cmocka_run_group_tests(tests, rig_set_up, rig_tear_down);
}
