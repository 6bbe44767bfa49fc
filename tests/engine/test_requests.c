/* Requests with their own parameters: streaming, cancelling, pre-emption, new weights and errors.
 */
#include <math.h>

#include "engine/base/rng.h"
#include "tests/engine/rig.h"

enum { N_CLIENTS = 90, MAX_TOKENS = 60, CONTEXT = 100, NEVER = -1 };

static char *ACTIONS[] = {"go", "go north", "look"};
static const Strings OPTIONS = {ACTIONS, COUNT_OF(ACTIONS), 0};
static const char *const STOPS[] = {"0", "12", "\xc3\xa9", NULL};
static const ActionKind KINDS[] = {{"?", ">", NULL}, {0}};

typedef struct {
    Ids prompt;
    Response response;
    Text text;
    Request request;
    int cancel_after;         /* steps from its submission, or NEVER */
    size_t n_tokens, n_bytes; /* that have been reported */
    FinishReason finish_reason;
} Client;

static Rig *open_rig(int n_pages, int batch_tokens, bool overlap) {
    char *overrides = text_format("rollout.max_prompt_tokens=%d rollout.max_response_tokens=%d "
                                  "rollout.kv_tokens=%d rollout.batch_tokens=%d",
                                  CONTEXT - MAX_TOKENS, MAX_TOKENS, n_pages, batch_tokens);
    Rig *rig = rig_open(overrides);
    rig->engine->policy.decoder->device->uses =
        (Optimisations){.overlap = overlap, .graphs = overlap};
    free(overrides);
    return rig;
}

static void prepare(Client *client, const char *prompt, SamplingParams params) {
    *client = (Client){.cancel_after = NEVER};
    for (; *prompt; prompt++) VEC_PUSH(&client->prompt, (uint8_t)*prompt);
    client->request = (Request){.prompt = &client->prompt,
                                .params = params,
                                .response = &client->response,
                                .text = &client->text,
                                .user = client};
}

static void free_clients(Client *clients, size_t n) {
    for (size_t i = 0; i < n; i++) {
        VEC_FREE(&clients[i].prompt);
        VEC_FREE(&clients[i].text);
        response_free(&clients[i].response);
    }
}

/* Every token and byte is reported once, and nothing after the end. */
static void step(Scheduler *scheduler) {
    RequestOutputs outputs;
    expect_ok(scheduler_step(scheduler, &outputs, &failure));
    for (const RequestOutput *output = outputs.items; output && output < outputs.items + outputs.n;
         output++) {
        Client *client = output->user;
        assert_int_equal(client->finish_reason, FINISH_NONE);
        assert_int_equal(client->n_tokens += output->n_new_tokens, client->response.ids.n);
        assert_int_equal(client->n_bytes += output->n_new_bytes, client->text.n);
        assert_int_equal(output->error != NULL, output->finish_reason == FINISH_ERROR);
        client->finish_reason = output->finish_reason;
    }
}

static void run(Scheduler *scheduler, Client *clients, size_t n) {
    for (size_t i = 0; i < n; i++)
        expect_ok(scheduler_submit(scheduler, &clients[i].request, &failure));
    while (scheduler_is_busy(scheduler)) step(scheduler);
}

static void expect_prefix(const Response *got, size_t first, const Response *wanted) {
    size_t n = got->ids.n - first;
    assert_true(n <= wanted->ids.n);
    if (n == 0) return;
    assert_memory_equal(got->ids.items + first, wanted->ids.items, n * sizeof(int32_t));
    assert_memory_equal(got->logprobs.items + first, wanted->logprobs.items, n * sizeof(float));
}

/* The first half are short, so that admission expects too little of the rest. */
static void prepare_mixed(Client *clients, uint64_t seed) {
    static const char *const PROMPTS[] = {"The shelf needs a hot egg.", "The shelf needs a pan.",
                                          "T", "Look", "Go north"};
    static const float TEMPERATURES[] = {0, 0.7f, 1, 100}, TOP_PS[] = {0, 1, 0.9f, 0.3f};
    static const int TOP_KS[] = {0, 0, 5, 200};
    Rng rng = {.key = seed};
    for (size_t i = 0; i < N_CLIENTS; i++) {
        SamplingParams params = {.max_tokens = i < N_CLIENTS / 2 ? 0 : MAX_TOKENS / 2};
        params.max_tokens += (int)rng_below(&rng, i < N_CLIENTS / 2 ? 3 : MAX_TOKENS / 2 + 1);
        params.temperature = TEMPERATURES[rng_below(&rng, 4)];
        params.top_p = TOP_PS[rng_below(&rng, 4)];
        params.top_k = TOP_KS[rng_below(&rng, 4)];
        params.stops = rng_below(&rng, 2) ? STOPS : NULL;
        params.key = rng_below(&rng, 20);
        prepare(&clients[i], PROMPTS[rng_below(&rng, COUNT_OF(PROMPTS))], params);
        size_t form = rng_below(&rng, 10);
        if (form < 3)
            clients[i].request.rules =
                (ResponseRules){.kinds = form ? KINDS : NULL, .options = &OPTIONS};
        if (rng_below(&rng, 4) == 0) clients[i].cancel_after = (int)rng_below(&rng, 60);
    }
}

/* A client arrives at each step. If `engine` is given, training takes over its arena now and then,
 * and leaves NaNs. Returns how many clients are cancelled after their first token. */
static size_t serve(Scheduler *scheduler, Client *clients, const Engine *engine) {
    size_t n_interrupted = 0;
    for (int now = 0; now < N_CLIENTS || scheduler_is_busy(scheduler); now++) {
        assert_true(now < N_CLIENTS * CONTEXT);
        if (now < N_CLIENTS)
            expect_ok(scheduler_submit(scheduler, &clients[now].request, &failure));
        for (int i = 0; i < N_CLIENTS; i++) {
            if (clients[i].cancel_after == NEVER || now != i + clients[i].cancel_after) continue;
            n_interrupted += clients[i].n_tokens && !clients[i].finish_reason;
            scheduler_cancel(scheduler, &clients[i]);
        }
        if (engine && now % 23 == 22) {
            memset(engine->shared.memory, 0xff, engine->shared.n_bytes);
            scheduler_set_weights(scheduler, engine_base_model(engine), 0);
        }
        step(scheduler);
    }
    return n_interrupted;
}

static void expect_as_alone(const Client *got, const Client *alone) {
    expect_prefix(&got->response, 0, &alone->response);
    if (got->finish_reason == FINISH_CANCELLED) {
        assert_int_not_equal(got->cancel_after, NEVER);
        return;
    }
    assert_int_equal(got->finish_reason, alone->finish_reason);
    assert_int_equal(got->response.ids.n, alone->response.ids.n);
    assert_string_equal(got->text.items, alone->text.items);
}

/* What was streamed is the whole text up to the first stop string. */
static void expect_whole_text(const Client *client, const Vocabulary *vocabulary) {
    if (client->request.rules.options && client->request.params.stops) return;
    char *whole = response_to_text(&client->response, vocabulary);
    for (const char *const *stop = client->request.params.stops; stop && *stop; stop++)
        if (strstr(whole, *stop)) *strstr(whole, *stop) = '\0';
    assert_string_equal(client->text.items, whole);
    free(whole);
}

static void a_response_is_the_same_alone_and_in_a_crowded_cache(void **state) {
    (void)state;
    static const int SIZES[][2] = {{CONTEXT, 256}, {CONTEXT + 60, 5}, {3 * CONTEXT, 32}};
    Client *alone = NEW_ARRAY(Client, N_CLIENTS), *got = NEW_ARRAY(Client, N_CLIENTS);
    size_t n_preemptions[2] = {0}, n_interrupted = 0;
    for (uint64_t seed = 0; seed < 3; seed++) {
        Rig *rig = open_rig(CONTEXT, 256, false);
        prepare_mixed(alone, seed);
        for (size_t i = 0; i < N_CLIENTS; i++) {
            scheduler_set_weights(rig->engine->scheduler, engine_base_model(rig->engine), 0);
            run(rig->engine->scheduler, &alone[i], 1);
            expect_whole_text(&alone[i], &rig->engine->policy.vocabulary);
        }
        rig_close(rig);
        for (size_t s = 0; s < 2 * COUNT_OF(SIZES); s++) {
            rig = open_rig(SIZES[s / 2][0], SIZES[s / 2][1], s % 2);
            Scheduler *scheduler = rig->engine->scheduler;
            prepare_mixed(got, seed);
            n_interrupted += serve(scheduler, got, NULL);
            size_t n_most = 0;
            for (size_t i = 0; i < N_CLIENTS; i++) {
                expect_as_alone(&got[i], &alone[i]);
                n_most += got[i].prompt.n + got[i].response.ids.n;
            }
            /* No thrashing: pre-emption costs less than sharing saves. */
            assert_true(scheduler_count_computed(scheduler) < n_most);
            assert_int_equal(scheduler_count_free_pages(scheduler), SIZES[s / 2][0]);
            n_preemptions[s % 2] += scheduler_count_preemptions(scheduler);
            free_clients(got, N_CLIENTS);
            rig_close(rig);
        }
        free_clients(alone, N_CLIENTS);
    }
    assert_true(n_preemptions[0] >= 10 && n_preemptions[1] >= 10 && n_interrupted >= 10);
    free(alone);
    free(got);
}

static void requests_survive_the_loss_of_the_arena(void **state) {
    (void)state;
    Client *wanted = NEW_ARRAY(Client, N_CLIENTS), *got = NEW_ARRAY(Client, N_CLIENTS);
    for (int overlap = 0; overlap < 2; overlap++) {
        Rig *rig = open_rig(CONTEXT + 60, 16, overlap);
        Scheduler *scheduler = rig->engine->scheduler;
        prepare_mixed(wanted, 3);
        run(scheduler, wanted, N_CLIENTS);
        prepare_mixed(got, 3);
        serve(scheduler, got, rig->engine);
        for (size_t i = 0; i < N_CLIENTS; i++) expect_as_alone(&got[i], &wanted[i]);
        assert_int_equal(scheduler_count_free_pages(scheduler), CONTEXT + 60);
        free_clients(wanted, N_CLIENTS);
        free_clients(got, N_CLIENTS);
        rig_close(rig);
    }
    free(wanted);
    free(got);
}

/* With batches of 4 tokens, a request waits, prefills, and then decodes. */
static void cancelling_frees_the_pages_at_any_moment(void **state) {
    (void)state;
    for (int overlap = 0; overlap < 2; overlap++) {
        Rig *rig = open_rig(CONTEXT, 4, overlap);
        Scheduler *scheduler = rig->engine->scheduler;
        for (int n_steps = 0; n_steps < 6; n_steps++) {
            Client client;
            prepare(&client, "The shelf", (SamplingParams){.max_tokens = 9});
            scheduler_set_weights(scheduler, engine_base_model(rig->engine), 0);
            expect_ok(scheduler_submit(scheduler, &client.request, &failure));
            for (int i = 0; i < n_steps; i++) step(scheduler);
            assert_int_equal(scheduler_count_free_pages(scheduler) < CONTEXT, n_steps > 0);
            size_t n_computed = scheduler_count_computed(scheduler);
            scheduler_cancel(scheduler, &client);
            assert_int_equal(scheduler_count_free_pages(scheduler), CONTEXT);
            step(scheduler);
            assert_int_equal(client.finish_reason, FINISH_CANCELLED);
            assert_int_equal(scheduler_count_computed(scheduler), n_computed);
            assert_false(scheduler_is_busy(scheduler));
            free_clients(&client, 1);
        }
        rig_close(rig);
    }
}

static void a_request_goes_on_under_new_weights(void **state) {
    (void)state;
    for (int overlap = 0; overlap < 2; overlap++) {
        Rig *rig = open_rig(CONTEXT, 256, overlap);
        Scheduler *scheduler = rig->engine->scheduler;
        Adapter *adapter = rig->engine->policy.adapter;
        for (size_t i = 0; i < adapter->parameters.n_values; i++)
            adapter->params[i] = 0.1f * sinf((float)i);
        adapter_commit(adapter);
        Client clients[2];
        prepare(&clients[0], "The shelf", (SamplingParams){.max_tokens = 10});
        scheduler_set_weights(scheduler, engine_base_model(rig->engine), 6);
        expect_ok(scheduler_submit(scheduler, &clients[0].request, &failure));
        while (clients[0].n_tokens < 4) step(scheduler);
        prepare(&clients[1], "The shelf", (SamplingParams){.max_tokens = 6});
        ids_append(&clients[1].prompt, clients[0].response.ids.items, 4);

        scheduler_set_weights(scheduler, policy_model(&rig->engine->policy), 7);
        run(scheduler, NULL, 0);
        scheduler_set_weights(scheduler, policy_model(&rig->engine->policy), 7);
        run(scheduler, &clients[1], 1);
        assert_int_equal(clients[0].finish_reason, FINISH_LENGTH);
        expect_prefix(&clients[0].response, 4, &clients[1].response);
        for (size_t i = 0; i < 10; i++)
            assert_int_equal(clients[0].response.versions.items[i], i < 4 ? 6 : 7);
        free_clients(clients, 2);
        rig_close(rig);
    }
}

static void (*real_sample)(Device *, Sample *, const float *, const AllowedTokens *, const Draw *,
                           int);

static void sample_nan_with_top_k(Device *device, Sample *samples, const float *logits,
                                  const AllowedTokens *rows, const Draw *draws, int n_draws) {
    real_sample(device, samples, logits, rows, draws, n_draws);
    for (int i = 0; i < n_draws; i++)
        if (draws[i].top_k) samples[i].logprob = NAN;
}

static void a_failure_ends_only_its_own_request(void **state) {
    (void)state;
    for (int overlap = 0; overlap < 2; overlap++) {
        Rig *rig = open_rig(CONTEXT, 256, overlap);
        Device *device = rig->engine->policy.decoder->device;
        real_sample = device->sample;
        device->sample = sample_nan_with_top_k;
        Client clients[3];
        for (int i = 0; i < 3; i++)
            prepare(&clients[i], "The", (SamplingParams){.max_tokens = 5, .top_k = i == 0});
        run(rig->engine->scheduler, clients, 2);
        run(rig->engine->scheduler, &clients[2], 1);
        assert_int_equal(clients[0].finish_reason, FINISH_ERROR);
        assert_int_equal(clients[1].finish_reason, FINISH_LENGTH);
        expect_as_alone(&clients[1], &clients[2]);
        assert_int_equal(scheduler_count_free_pages(rig->engine->scheduler), CONTEXT);
        free_clients(clients, 3);
        rig_close(rig);
    }
}

static void a_bad_request_is_refused(void **state) {
    (void)state;
    const struct {
        int32_t id;
        size_t n_ids;
        SamplingParams params;
        const char *cause;
    } cases[] = {
        {1, 0, {.max_tokens = 1}, "empty"},
        {1, 1, {.max_tokens = CONTEXT}, "context length, 100"},
        {1, 1, {.max_tokens = INT32_MAX}, "context length"},
        {-1, 1, {.max_tokens = 1}, "token id -1"},
        {1 << 20, 1, {.max_tokens = 1}, "token id 1048576"},
        {1, 1, {.max_tokens = -1}, "max_tokens"},
        {1, 1, {.temperature = -1}, "temperature"},
        {1, 1, {.temperature = NAN}, "temperature"},
        {1, 1, {.top_p = 1.5f}, "top_p"},
        {1, 1, {.top_p = NAN}, "top_p"},
        {1, 1, {.top_k = -1}, "top_k"},
        {1, 1, {.stops = (const char *[]){"a", "", NULL}}, "stop string"},
        {1, 1, {.stops = (const char *[]){"\xa9", NULL}}, "stop string"},
    };
    Rig *rig = open_rig(CONTEXT, 256, false);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Response response = {0};
        int32_t id = cases[i].id;
        Request request = {.prompt = &(Ids){&id, cases[i].n_ids, 0},
                           .params = cases[i].params,
                           .response = &response};
        assert_false(scheduler_submit(rig->engine->scheduler, &request, &failure));
        assert_non_null(strstr(failure.message, cases[i].cause));
        assert_false(scheduler_is_busy(rig->engine->scheduler));
    }
    rig_close(rig);
}

/* A "|" follows what each byte lets out. */
static void streamed_text_holds_back_only_what_may_change(void **state) {
    (void)state;
    static const char *const CASES[][2] = {
        {"a\xe2\x82\xacz", "a|||\xe2\x82\xac|z|"},
        {"a\xe2\x82", "a||\xef\xbf\xbd|"},
        {"ENxEEND", "||ENx||E|||"},
        {"aEN", "a||EN|"},
        {"\xc3\xa8\xc3\xa9", "|\xc3\xa8|||"},
    };
    Rig *rig = open_rig(CONTEXT, 256, false);
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        Detokenizer detokenizer = {.tokenizer = rig->engine->policy.vocabulary.tokenizer,
                                   .stops = (const char *[]){"END", "ND", "\xc3\xa9", NULL}};
        Text text = {0};
        for (const char *at = CASES[i][0]; *at; at++) {
            detokenizer_add(&detokenizer, (uint8_t)*at);
            bool stops = detokenizer_cut_at_stop(&detokenizer, 0);
            detokenizer_stream(&detokenizer, &text, stops || !at[1]);
            text_add(&text, "|");
        }
        assert_string_equal(text.items, CASES[i][1]);
        VEC_FREE(&text);
        VEC_FREE(&detokenizer.bytes);
    }
    rig_close(rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_response_is_the_same_alone_and_in_a_crowded_cache),
        cmocka_unit_test(requests_survive_the_loss_of_the_arena),
        cmocka_unit_test(cancelling_frees_the_pages_at_any_moment),
        cmocka_unit_test(a_request_goes_on_under_new_weights),
        cmocka_unit_test(a_failure_ends_only_its_own_request),
        cmocka_unit_test(a_bad_request_is_refused),
        cmocka_unit_test(streamed_text_holds_back_only_what_may_change),
    };
    return cmocka_run_group_tests(tests, rig_set_up, rig_tear_down);
}
