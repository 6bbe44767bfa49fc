/* Batching and caching change how much is computed, and never what is sampled. */
#include "tests/engine/rig.h"

enum { N_REQUESTS = 12, MAX_TOKENS = 12 };

static const char *const PROMPTS[] = {"The shelf needs a hot egg.", "The shelf needs a hot pan.",
                                      "The shelf", "T"};

/* Returns how many tokens were computed. */
static size_t sample_all(const Rig *rig, Response *responses, float temperature,
                         size_t n_together) {
    Scheduler *scheduler = rig->engine->scheduler;
    Ids prompts[N_REQUESTS];
    scheduler_set_weights(scheduler, policy_model(&rig->engine->policy), 0);
    for (size_t i = 0; i < N_REQUESTS; i++) {
        prompts[i] = rig_encode(rig, PROMPTS[i % COUNT_OF(PROMPTS)]);
        responses[i] = (Response){0};
        Request request = {
            .prompt = &prompts[i],
            .params = {.temperature = temperature, .max_tokens = MAX_TOKENS, .key = i},
            .response = &responses[i]};
        expect_ok(scheduler_submit(scheduler, &request, &failure));
        if ((i + 1) % n_together == 0) expect_ok(scheduler_finish(scheduler, &failure));
    }
    for (size_t i = 0; i < N_REQUESTS; i++) VEC_FREE(&prompts[i]);
    return scheduler_count_computed(scheduler);
}

static bool are_identical(const Response *a, const Response *b) {
    return a->ids.n == b->ids.n &&
           memcmp(a->ids.items, b->ids.items, a->ids.n * sizeof(int32_t)) == 0 &&
           memcmp((const void *)a->logprobs.items, (const void *)b->logprobs.items,
                  a->ids.n * sizeof(float)) == 0;
}

static void free_all(Response *responses) {
    for (size_t i = 0; i < N_REQUESTS; i++) response_free(&responses[i]);
}

static void samples_do_not_depend_on_batches_or_pages(void **state) {
    (void)state;
    static const char *const SIZES[] = {
        "", "rollout.batch_tokens=1", "rollout.batch_tokens=7 rollout.max_episodes=3 cpu.threads=3",
        "rollout.max_prompt_tokens=28 rollout.max_response_tokens=12 rollout.kv_tokens=40",
        "rollout.max_prompt_tokens=28 rollout.max_response_tokens=12 rollout.kv_tokens=90"};
    Response alone[N_REQUESTS], together[N_REQUESTS];
    Rig *rig = rig_open("");
    sample_all(rig, alone, 1, 1);
    rig_close(rig);
    assert_false(are_identical(&alone[0], &alone[COUNT_OF(PROMPTS)]));
    for (size_t s = 0; s < COUNT_OF(SIZES); s++) {
        rig = rig_open(SIZES[s]);
        sample_all(rig, together, 1, N_REQUESTS);
        for (size_t i = 0; i < N_REQUESTS; i++) assert_true(are_identical(&alone[i], &together[i]));
        free_all(together);
        rig_close(rig);
    }
    free_all(alone);
}

static void no_shared_token_is_computed_twice(void **state) {
    (void)state;
    Rig *rig = rig_open("");
    Response responses[N_REQUESTS];
    size_t n_computed = sample_all(rig, responses, 0, N_REQUESTS);
    size_t n_distinct = strlen(PROMPTS[0]) + strlen("pan.");
    for (size_t i = 0; i < COUNT_OF(PROMPTS); i++) n_distinct += responses[i].ids.n - 1;
    assert_int_equal(n_computed, n_distinct);
    free_all(responses);
    rig_close(rig);
}

/* Only the adapter changes between the two samplings, so stale keys and values would show. */
static void the_cache_is_never_reused_after_an_update(void **state) {
    (void)state;
    Rig *used = rig_open(""), *fresh = rig_open("");
    Response before[N_REQUESTS], after[N_REQUESTS], wanted[N_REQUESTS];
    sample_all(used, before, 1, N_REQUESTS);
    Groups groups = {0};
    cJSON_Delete(rig_step(fresh, &groups, 1));
    Adapter *adapter = used->engine->policy.adapter;
    memcpy(adapter->params, fresh->engine->policy.adapter->params,
           adapter->parameters.n_values * sizeof(float));
    adapter_commit(adapter);
    sample_all(used, after, 1, N_REQUESTS);
    sample_all(fresh, wanted, 1, N_REQUESTS);
    for (size_t i = 0; i < N_REQUESTS; i++) {
        assert_false(are_identical(&before[i], &after[i]));
        assert_true(are_identical(&wanted[i], &after[i]));
    }
    free_all(before);
    free_all(after);
    free_all(wanted);
    groups_free(&groups);
    rig_close(fresh);
    rig_close(used);
}

static char *ask(const Rig *rig, const Strings *options, bool with_adapter) {
    ModelClient *client = &rig->engine->client;
    ChatRequest question = {.message = "Well?", .options = options, .key = 3};
    expect_ok(client->generate(client, &question, 1,
                               &(ChatRequestOptions){with_adapter, 1, 30, NULL}, &failure));
    return question.reply;
}

static void a_memory_can_generate_with_the_adapter_on_or_off(void **state) {
    (void)state;
    Rig *rig = rig_open("train.lr=0.1");
    char *options[] = {"yes", "no"};
    char *untrained = ask(rig, NULL, true);
    Groups groups = {0};
    cJSON_Delete(rig_step(rig, &groups, 1));
    char *off = ask(rig, NULL, false), *on = ask(rig, NULL, true),
         *chosen = ask(rig, &(Strings){options, 2, 0}, true);
    assert_string_equal(off, untrained);
    assert_string_not_equal(on, untrained);
    assert_true(text_equal(chosen, "yes") || text_equal(chosen, "no"));
    free(untrained);
    free(off);
    free(on);
    free(chosen);
    groups_free(&groups);
    rig_close(rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(samples_do_not_depend_on_batches_or_pages),
        cmocka_unit_test(no_shared_token_is_computed_twice),
        cmocka_unit_test(the_cache_is_never_reused_after_an_update),
        cmocka_unit_test(a_memory_can_generate_with_the_adapter_on_or_off),
    };
    return cmocka_run_group_tests(tests, rig_set_up, rig_tear_down);
}
