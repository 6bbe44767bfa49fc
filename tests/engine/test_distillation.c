/* From the teacher that the sampler records to the update that distils it. */
#include <math.h>

#include "engine/learn/minibatch.h"
#include "engine/train/metrics.h"
#include "tests/engine/rig.h"

enum { N_WIDE = 90, MAX_TOKENS = 6 };

static const float TEMPERATURE = 0.7f;
static char *ACTIONS[] = {"go north", "go south", "look"};
static const Strings OPTIONS = {ACTIONS, COUNT_OF(ACTIONS), 0};

static void submit(const Rig *rig, Response *response, const Ids *prompt, const Strings *options,
                   bool records_teacher) {
    Request request = {.prompt = prompt,
                       .params = {.temperature = TEMPERATURE,
                                  .max_tokens = MAX_TOKENS,
                                  .records_teacher = records_teacher},
                       .rules.options = options,
                       .response = response};
    expect_ok(scheduler_submit(rig->engine->scheduler, &request, &failure));
}

/* A free response and a constrained one. */
static void sample_both(const Rig *rig, Response responses[2], const Ids *prompt,
                        bool records_teacher) {
    scheduler_set_weights(rig->engine->scheduler, policy_model(&rig->engine->policy), 0);
    submit(rig, &responses[0], prompt, NULL, records_teacher);
    submit(rig, &responses[1], prompt, &OPTIONS, records_teacher);
    expect_ok(scheduler_finish(rig->engine->scheduler, &failure));
}

static void expect_teacher(const Response *response, size_t i) {
    size_t n_allowed = 0, n_listed = 0;
    const int32_t *allowed = response_allowed(response, i, &n_allowed);
    const TeacherToken *listed = response_teacher(response, i, &n_listed);
    assert_int_equal(n_listed, n_allowed == 0 ? TEACHER_TOP_K : n_allowed == 1 ? 0 : n_allowed);
    double total = 0;
    for (size_t j = 0; j < n_listed; j++) {
        assert_true(allowed ? listed[j].id == allowed[j] : !j || listed[j - 1].id < listed[j].id);
        if (listed[j].id == response->ids.items[i])
            assert_true(listed[j].logprob == response->logprobs.items[i]);
        total += exp((double)listed[j].logprob);
    }
    if (n_allowed > 1) assert_float_equal(total, 1, 1e-5);
}

static void recording_lists_each_sampled_token_and_changes_no_sample(void **state) {
    (void)state;
    Rig *rig = rig_open("");
    Ids prompt = rig_encode(rig, "Where to?");
    Response recorded[2] = {0}, plain[2] = {0};
    sample_both(rig, recorded, &prompt, true);
    rig->engine->device->top_logprobs = NULL; /* which only a recording may call */
    sample_both(rig, plain, &prompt, false);
    for (int r = 0; r < 2; r++) {
        assert_null(plain[r].teacher.items);
        assert_int_equal(recorded[r].ids.n, plain[r].ids.n);
        assert_memory_equal(recorded[r].ids.items, plain[r].ids.items,
                            plain[r].ids.n * sizeof(int32_t));
        for (size_t i = 0; i < recorded[r].ids.n; i++) expect_teacher(&recorded[r], i);
        response_free(&recorded[r]);
        response_free(&plain[r]);
    }
    VEC_FREE(&prompt);
    rig_close(rig);
}

/* Makes one update of two calls with these weights, and returns its metrics. */
static cJSON *distil(const Rig *rig, const Ids *prompt, const Response responses[2],
                     const float weights[2]) {
    const Learner *learner = &rig->engine->learner;
    AUTO(trajectory_groups_free) TrajectoryGroups groups = {0};
    Trajectory trajectory = {0};
    for (int r = 0; r < 2; r++)
        VEC_PUSH(&trajectory.calls, (ModelCall){.prompt = prompt,
                                                .response = &responses[r],
                                                .advantage = 5,
                                                .distil_weight = weights[r]});
    VEC_PUSH(&groups, (TrajectoryGroup){0});
    VEC_PUSH(&groups.items->trajectories, trajectory);
    AUTO(minibatches_free)
    Minibatches batches = minibatches_split(NULL, &groups, learner->options, -INFINITY, 0);
    UpdateStats stats = {0};
    expect_ok(update_accumulate(learner, batches.items, TEMPERATURE, &stats, &failure));
    expect_ok(update_apply(learner, learner->adamw->lr, &stats, &failure));
    cJSON *metrics = metrics_create(1);
    metrics_add_updates(metrics, &stats);
    return metrics;
}

static void the_student_starts_as_its_own_teacher_and_nears_another(void **state) {
    (void)state;
    enum { N_UPDATES = 20 };
    const float weights[] = {0.5f, 0.5f};
    Rig *rig = rig_open("");
    Ids hinted = rig_encode(rig, "Hint: ####"), bare = rig_encode(rig, "Where to?");
    Response responses[2] = {0};
    sample_both(rig, responses, &hinted, true);

    double kls[N_UPDATES];
    for (int u = 0; u < N_UPDATES; u++) {
        AUTO_JSON cJSON *metrics = distil(rig, u ? &bare : &hinted, responses, weights);
        kls[u] = json_number(metrics, "policy/teacher_kl", NAN);
        assert_true(fabs(json_number(metrics, "policy/loss", NAN) - 0.5 * kls[u]) < 1e-6);
        assert_null(json_get(metrics, "policy/clipped"));
    }
    assert_true(fabs(kls[0]) < 1e-6 && kls[1] > 1e-3 && kls[N_UPDATES - 1] < kls[1] / 2);

    AUTO_JSON cJSON *mixed = distil(rig, &bare, responses, (float[]){1, 0});
    assert_int_equal(json_number(mixed, "tokens/distilled", 0), responses[0].ids.n);
    assert_non_null(json_get(mixed, "policy/clipped"));
    for (int r = 0; r < 2; r++) response_free(&responses[r]);
    VEC_FREE(&hinted);
    VEC_FREE(&bare);
    rig_close(rig);
}

/* Together these list more than a batch, and more than a tree, has room for. */
static void teachers_that_do_not_fit_together_take_turns(void **state) {
    (void)state;
    enum { N_REQUESTS = 40 };
    Rig *rig = rig_open("rollout.max_prompt_tokens=16 train.microbatch_tokens=48");
    Ids prompt = rig_encode(rig, "Pick");
    AUTO(strings_free) Strings options = {0};
    for (int i = 0; i < N_WIDE; i++) strings_add(&options, (char[]){(char)('!' + i), 0});
    Response responses[N_REQUESTS] = {0};
    scheduler_set_weights(rig->engine->scheduler, policy_model(&rig->engine->policy), 0);
    for (int r = 0; r < N_REQUESTS; r++) submit(rig, &responses[r], &prompt, &options, true);
    expect_ok(scheduler_finish(rig->engine->scheduler, &failure));

    AUTO_FREE Examples examples = {0};
    for (int r = 0; r < N_REQUESTS; r++) {
        assert_int_equal(responses[r].teacher.n, N_WIDE);
        expect_teacher(&responses[r], 0);
        VEC_PUSH(&examples, example_make(&prompt, &responses[r], LOSS_DISTILLATION));
    }
    UpdateStats stats = {0};
    expect_ok(update_accumulate(&rig->engine->learner, &examples, TEMPERATURE, &stats, &failure));
    assert_int_equal(stats.n_distilled, N_REQUESTS);
    assert_true(stats.n_nodes > prompt.n && fabs(stats.teacher_kl) < 1e-5);

    for (int i = 0; i < N_REQUESTS * N_WIDE; i++)
        response_add_teacher(responses, 1, (TeacherToken){0});
    assert_false(update_accumulate(&rig->engine->learner, &examples, 1, &stats, &failure));
    assert_non_null(strstr(failure.message, "raise train.microbatch_tokens"));
    for (int r = 0; r < N_REQUESTS; r++) response_free(&responses[r]);
    VEC_FREE(&prompt);
    rig_close(rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(recording_lists_each_sampled_token_and_changes_no_sample),
        cmocka_unit_test(the_student_starts_as_its_own_teacher_and_nears_another),
        cmocka_unit_test(teachers_that_do_not_fit_together_take_turns),
    };
    return cmocka_run_group_tests(tests, rig_set_up, rig_tear_down);
}
