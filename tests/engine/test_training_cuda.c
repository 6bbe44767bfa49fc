/* Whole training steps on the CUDA back end, on a GPU or under the emulator.
 * $TWINROLL_TEST_SETTINGS may switch optimisations off. Usage: PROGRAM [PATTERN] */
#include <math.h>
#include <stdio.h>

#include "engine/base/rng.h"
#include "engine/learn/minibatch.h"
#include "engine/rollout/trajectories.h"
#include "tests/engine/rig.h"

enum { EXIT_SKIPPED = 77 };

/* bf16 keeps 8 bits, and a result here has been through some tens of roundings of up to 0.4%. */
#define LOGPROB_TOLERANCE 0.02
#define GRADIENT_TOLERANCE 0.05

static Rig *open_on_cuda(const char *overrides) {
    const char *switches = getenv("TWINROLL_TEST_SETTINGS");
    char *all = text_format("device=cuda %s %s", switches ? switches : "", overrides);
    Rig *rig = rig_open(all);
    free(all);
    return rig;
}

/* Returns the trajectories, with the CPU's advantages. */
static TrajectoryGroups expect_same_advantages(const Rig *cpu, Groups *groups, int step) {
    const Memory *memory = cpu->context->memory;
    double credit_weight = memory->credit_weight;
    Floats from_cuda = {0};
    for (Group *group = groups->items; group < groups->items + groups->n; group++) {
        for (Episode *episode = group->episodes; episode < group->episodes + group->n_episodes;
             episode++) {
            episode->intrinsic -= credit_weight * episode->credit;
            for (size_t t = 0; t < episode->turns.n; t++)
                VEC_PUSH(&from_cuda, episode->turns.items[t].advantage);
        }
    }
    bool off_policy = memory->trains_without_memory && memory->trains_without_memory(memory, step);
    Prompter prompter = rollout_context_prompter(cpu->context);
    TrajectoryGroups trajectories = {0};
    expect_ok(rollout_make_trajectories(&trajectories, groups, &prompter, off_policy, &failure));
    expect_ok(advantages_assign(&cpu->engine->advantages, &trajectories, credit_weight, &failure));
    rollout_record_advantages(groups, &trajectories);
    size_t i = 0;
    for (Group *group = groups->items; group < groups->items + groups->n; group++)
        for (Episode *episode = group->episodes; episode < group->episodes + group->n_episodes;
             episode++)
            for (size_t t = 0; t < episode->turns.n && i < from_cuda.n; t++, i++)
                assert_float_equal(episode->turns.items[t].advantage, from_cuda.items[i], 1e-6);
    VEC_FREE(&from_cuda);
    return trajectories;
}

/* The CPU's update on the episodes that CUDA sampled. */
static UpdateStats replay_update(const Rig *cpu, const TrajectoryGroups *trajectories) {
    const double *min_logprob = cpu->context->memory->min_logprob;
    const EngineOptions *options = cpu->engine->options;
    const Learner *learner = &cpu->engine->learner;
    Minibatches minibatches = minibatches_split(NULL, trajectories, &options->update,
                                                min_logprob ? (float)*min_logprob : -INFINITY, 0);
    UpdateStats stats = {0};
    assert_int_equal(minibatches.n, 1);
    expect_ok(update_accumulate(learner, &minibatches.items[0], options->rollout.temperature,
                                &stats, &failure));
    expect_ok(update_apply(learner, options->optimiser.lr, &stats, &failure));
    minibatches_free(&minibatches);
    return stats;
}

static double relative_error(const float *got, const float *wanted, size_t first, size_t end) {
    double error = 0, size = 0;
    for (size_t i = first; i < end; i++) {
        error += ((double)got[i] - wanted[i]) * ((double)got[i] - wanted[i]);
        size += (double)wanted[i] * wanted[i];
    }
    return error == 0 ? 0 : sqrt(error / size);
}

/* With beta1 = 0 the first moment is the gradient. Returns the worst error of any A or B. */
static double compare_gradients(const Rig *cuda, const Rig *cpu) {
    const Adapter *adapter = cpu->engine->policy.adapter;
    float *got = rig_download(cuda, cuda->engine->optimiser.moment1);
    double worst = 0;
    for (size_t i = 0; i < adapter->loras.n; i++) {
        const Lora *lora = &adapter->loras.items[i];
        size_t a = (size_t)(lora->a - adapter->params), b = (size_t)(lora->b - adapter->params);
        size_t bounds[] = {a, b, b + (size_t)lora->n_out * (size_t)lora->rank};
        for (int part = 0; part < 2; part++) {
            double error =
                relative_error(got, cpu->engine->optimiser.moment1, bounds[part], bounds[part + 1]);
            assert_true(error < GRADIENT_TOLERANCE);
            worst = fmax(worst, error);
        }
    }
    free(got);
    return worst;
}

/* Compares how far each moved the weights, then puts the CPU on CUDA's. AdamW's first steps go by
 * a gradient's sign alone, so the few elements near zero that rounding flips count in full. */
static double compare_moves(const Rig *cuda, const Rig *cpu, const float *before) {
    const Adapter *adapter = cpu->engine->policy.adapter;
    float *after = rig_download(cuda, cuda->engine->policy.adapter->params),
          *moved = NEW_ARRAY(float, adapter->parameters.n_values);
    for (size_t i = 0; i < adapter->parameters.n_values; i++) {
        moved[i] = after[i] - before[i];
        adapter->params[i] -= before[i];
    }
    double error = relative_error(moved, adapter->params, 0, adapter->parameters.n_values);
    assert_true(error < 0.25);
    memcpy(adapter->params, after, adapter->parameters.n_values * sizeof *after);
    adapter_commit(adapter);
    free(moved);
    free(after);
    return error;
}

/* The second step has a B that is not zero, a KL term, and the memory in its prompts. The
 * metrics in `positive`, a list that ends in NULL, show that it did what the case is about. */
static void compare_two_steps(const char *overrides, const char *const *positive) {
    char *common =
        text_format("method=d2skill skills.min_similarity=-1 skills.top_k=1 "
                    "train.beta1=0 train.entropy=0.05 train.kl=0.1 rollout.temperature=0.8 %s",
                    overrides);
    Rig *cpu = rig_open(common), *cuda = open_on_cuda(common);
    Groups groups = {0};
    for (int step = 1; step <= 2; step++) {
        float *before = rig_download(cpu, cpu->engine->policy.adapter->params);
        cJSON *metrics = rig_step(cuda, &groups, step);
        TrajectoryGroups trajectories = expect_same_advantages(cpu, &groups, step);
        UpdateStats stats = replay_update(cpu, &trajectories);
        trajectory_groups_free(&trajectories);
        double gap = stats.gap / (double)MAX(stats.n_gaps, 1),
               own_gap = json_number(metrics, "policy/logprob_gap", stats.n_gaps ? NAN : 0);
        double loss = stats.loss / (double)stats.n_targets;
        assert_true(gap < LOGPROB_TOLERANCE && own_gap < LOGPROB_TOLERANCE);
        assert_true(fabs(json_number(metrics, "policy/loss", NAN) - loss) < LOGPROB_TOLERANCE);
        assert_true(fabs(json_number(metrics, "policy/grad_norm", NAN) / stats.grad_norm - 1) <
                    GRADIENT_TOLERANCE);
        for (const char *const *key = positive; step == 2 && *key; key++)
            assert_true(json_number(metrics, *key, 0) > 0);
        double gradient_error = compare_gradients(cuda, cpu),
               move_error = compare_moves(cuda, cpu, before);
        printf("step %d against the CPU: log-probabilities %.4f, worst gradient %.1f%%, weights' "
               "move %.1f%%; "
               "sampled against trained %.4f\n",
               step, gap, 100 * gradient_error, 100 * move_error, own_gap);
        cJSON_Delete(metrics);
        free(before);
    }
    groups_free(&groups);
    rig_close(cuda);
    rig_close(cpu);
    free(common);
}

static void step_with_constrained_actions_agrees_with_the_cpu(void **state) {
    (void)state;
    compare_two_steps("", (const char *[]){"skills/retrieved", NULL});
}

static void step_with_free_text_and_recomputation_agrees_with_the_cpu(void **state) {
    (void)state;
    compare_two_steps("rollout.constrain=false rollout.max_response_tokens=6 rollout.tasks=1 "
                      "rollout.history=chat "
                      "train.advantage=turn train.recompute=always train.entropy=1",
                      (const char *[]){NULL});
}

/* No ratio is clipped, since rounding could put one on either side of a bound. */
static void step_of_empo2_off_policy_agrees_with_the_cpu(void **state) {
    (void)state;
    compare_two_steps(
        "method=empo2 tips.share=1 off_policy.share=1 tips.min_similarity=-1 "
        "tips.top_k=1 tips.max_tokens=4 rollout.tasks=3 env.max_turns=2 "
        "train.clip_low=1 train.clip_high=100 train.dual_clip=100 train.kl=0",
        (const char *[]){"tips/added", "novelty/reward", "policy/off_policy_turns", NULL});
}

/* For the same reason, the mask takes every token. Beside what is left, the KL term's gradient
 * would be mostly rounding. */
static void step_of_the_hybrid_with_twins_agrees_with_the_cpu(void **state) {
    (void)state;
    compare_two_steps(
        "method=hybrid off_policy.share=1 off_policy.min_logprob=0 rollout.coupled=true train.kl=0",
        (const char *[]){"policy/masked", "policy/off_policy_turns", NULL});
}

enum { N_SAMPLINGS = 3, N_REQUESTS = 7, SHORTEST_RESPONSE = 3 };
enum { N_RESPONSES = N_SAMPLINGS * N_REQUESTS };

static void randomise_adapter(const Adapter *adapter, uint64_t key) {
    Device *device = adapter->decoder->device;
    float *values = NEW_ARRAY(float, adapter->parameters.n_values);
    Rng rng = {.key = key};
    for (size_t i = 0; i < adapter->parameters.n_values; i++)
        values[i] = (float)(rng_uniform(&rng) - 0.5) / 4;
    device->upload(device, adapter->params, values, adapter->parameters.n_values * sizeof *values);
    adapter_commit(adapter);
    free(values);
}

/* With an adapter, with that adapter changed, and with none. Requests end one after another, so the
 * batch passes through sizes that are padded and sizes that are not. */
static void sample_with(Response *responses, const char *switches) {
    Rig *rig = open_on_cuda(switches);
    Scheduler *scheduler = rig->engine->scheduler;
    Ids prompts[] = {rig_encode(rig, "You are in the middle of a room. Looking quickly around you, "
                                     "you see a shelf, a drawer, a desk, a bed, a lamp and a safe. "
                                     "Your task is to put a hot egg on the shelf."),
                     rig_encode(rig, "You are late.")};
    for (int s = 0; s < N_SAMPLINGS; s++) {
        randomise_adapter(rig->engine->policy.adapter, (uint64_t)s);
        scheduler_set_weights(scheduler,
                              s < N_SAMPLINGS - 1 ? policy_model(&rig->engine->policy)
                                                  : engine_base_model(rig->engine),
                              0);
        for (int r = 0; r < N_REQUESTS; r++) {
            Request request = {.prompt = &prompts[r % 3 == 2],
                               .params = {.temperature = 1,
                                          .max_tokens = SHORTEST_RESPONSE + r,
                                          .key = (uint64_t)r,
                                          .records_teacher = r % 2},
                               .response = responses++};
            expect_ok(scheduler_submit(scheduler, &request, &failure));
        }
        expect_ok(scheduler_finish(scheduler, &failure));
    }
    for (size_t i = 0; i < COUNT_OF(prompts); i++) VEC_FREE(&prompts[i]);
    rig_close(rig);
}

/* Rounding may also change which tokens come last among the likeliest. */
static void expect_same_teacher(const Response *a, const Response *b, size_t i) {
    size_t n_a = 0, n_b = 0, n_common = 0;
    const TeacherToken *of_a = response_teacher(a, i, &n_a), *of_b = response_teacher(b, i, &n_b);
    assert_int_equal(n_a, a->teacher.n ? TEACHER_TOP_K : 0);
    assert_int_equal(n_a, n_b);
    for (size_t j = 0; j < n_a * n_b; j++) {
        TeacherToken left = of_a[j / n_b], right = of_b[j % n_b];
        if (left.id != right.id) continue;
        assert_true(fabsf(left.logprob - right.logprob) < 3 * LOGPROB_TOLERANCE);
        n_common++;
    }
    assert_true(n_common >= n_a * 3 / 4);
}

/* Rounding may tip a close draw, after which two responses have nothing in common. */
static bool agree_to_the_end(const Response *a, const Response *b) {
    size_t n = 0;
    for (; n < MIN(a->ids.n, b->ids.n) && a->ids.items[n] == b->ids.items[n]; n++) {
        assert_true(fabsf(a->logprobs.items[n] - b->logprobs.items[n]) < 3 * LOGPROB_TOLERANCE);
        expect_same_teacher(a, b, n);
    }
    return n == a->ids.n && n == b->ids.n;
}

static void step_samples_agree_with_each_optimisation_off(void **state) {
    (void)state;
    static const char ALL_OFF[] =
        "cuda.graphs=false cuda.overlap=false cuda.fusion=false "
        "cuda.pipelining=false cuda.split_keys=false cuda.shared_prefix=false";
    static const char *const SWITCHES[] = {"cuda.graphs=false",
                                           "cuda.overlap=false",
                                           "cuda.fusion=false",
                                           "cuda.pipelining=false",
                                           "cuda.split_keys=false",
                                           "cuda.shared_prefix=false",
                                           ALL_OFF};
    const char *full = getenv("TWINROLL_FULL");
    bool is_quick = full && text_equal(full, "0"); /* which tries only the last */
    Response wanted[N_RESPONSES] = {0};
    sample_with(wanted, "");
    for (size_t s = is_quick ? COUNT_OF(SWITCHES) - 1 : 0; s < COUNT_OF(SWITCHES); s++) {
        Response got[N_RESPONSES] = {0};
        sample_with(got, SWITCHES[s]);
        int n_agreeing = 0;
        for (int i = 0; i < N_RESPONSES; i++) {
            assert_int_equal(got[i].teacher.n > 0, i % N_REQUESTS % 2);
            n_agreeing += agree_to_the_end(&got[i], &wanted[i]);
            response_free(&got[i]);
        }
        printf("%s: %d of %d responses are the same\n", SWITCHES[s], n_agreeing, N_RESPONSES);
        assert_true(n_agreeing >= N_RESPONSES * 3 / 4);
    }
    for (int i = 0; i < N_RESPONSES; i++) response_free(&wanted[i]);
}

/* One turn, in which the answer is a fixed word for each of four signs. Chance is 25%. */
static const char *const SIGNS[] = {"####", "~~~~", "0000", "@@@@"}, *const WORDS[] = {"a", "b",
                                                                                       "c", "d"};

struct EnvEpisode {
    size_t sign;
    EnvCallback *callback;
    void *user;
};

static EnvEpisode *show_sign(Env *env, const char *task_id, uint32_t seed, EnvCallback *callback,
                             void *user) {
    (void)env, (void)task_id;
    EnvEpisode *episode = NEW(EnvEpisode);
    *episode = (EnvEpisode){seed % COUNT_OF(SIGNS), callback, user};
    callback(user, &(EnvReply){.task = "",
                               .observation = SIGNS[episode->sign],
                               .actions = WORDS,
                               .n_actions = COUNT_OF(WORDS)});
    return episode;
}

static void judge_word(Env *env, EnvEpisode *episode, const char *action) {
    (void)env;
    bool won = text_equal(action, WORDS[episode->sign]);
    episode->callback(episode->user,
                      &(EnvReply){.observation = "", .reward = won, .done = true, .success = won});
}

static void forget_sign(Env *env, EnvEpisode *episode) {
    (void)env;
    free(episode);
}

static void learns_to_name_signs(void **state) {
    (void)state;
    enum { N_STEPS = 60, N_COUNTED = 5 };
    Rig *rig = open_on_cuda("rollout.tasks=16 rollout.group=16 train.minibatch_turns=256 "
                            "train.kl=0 train.entropy=0.1");
    Env signs = {
        .instructions = "", .reset = show_sign, .step = judge_word, .release = forget_sign};
    Env *chores = rig->context->env;
    rig->context->env = &signs;
    Groups groups = {0};
    double first = 0, last = 0;
    for (int step = 1; step <= N_STEPS; step++) {
        cJSON *metrics = rig_step(rig, &groups, step);
        double share = json_number(metrics, "train/success", NAN) / N_COUNTED;
        if (step <= N_COUNTED) first += share;
        if (step > N_STEPS - N_COUNTED) last += share;
        cJSON_Delete(metrics);
    }
    printf("success in the first and last %d of %d steps: %.0f%% and %.0f%%\n", N_COUNTED, N_STEPS,
           100 * first, 100 * last);
    assert_true(first < 0.45 && last > 0.85);
    rig->context->env = chores;
    groups_free(&groups);
    rig_close(rig);
}

int main(int argc, char **argv) {
    char why[DEVICE_MESSAGE_BYTES];
    Device *device = cuda_device_open(0, why);
    if (!device) {
        printf("Skipped: %s\n", why);
        return EXIT_SKIPPED;
    }
    device->close(device);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(step_with_constrained_actions_agrees_with_the_cpu),
        cmocka_unit_test(step_with_free_text_and_recomputation_agrees_with_the_cpu),
        cmocka_unit_test(step_of_empo2_off_policy_agrees_with_the_cpu),
        cmocka_unit_test(step_of_the_hybrid_with_twins_agrees_with_the_cpu),
        cmocka_unit_test(step_samples_agree_with_each_optimisation_off),
        cmocka_unit_test(learns_to_name_signs),
    };
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, rig_set_up, rig_tear_down);
}
