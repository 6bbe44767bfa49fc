/* What the step loop does for a Memory, and how it cuts a step into mini-batches. */
#include "engine/learn/minibatch.h"
#include "tests/engine/rig.h"

static Arm odd_rollouts(const Memory *memory, int step, int rollout, int group_size) {
    (void)memory, (void)step, (void)group_size;
    return rollout % 2 ? ARM_SKILL : ARM_BASELINE;
}

static bool recall_tip(Memory *memory, Episode *const *episodes, size_t n_episodes, Error *err) {
    (void)memory, (void)err;
    for (size_t i = 0; i < n_episodes; i++)
        VEC_LAST(&episodes[i]->turns).memory = alloc_string("A tip.");
    return true;
}

static bool reward_last_rollout(Memory *memory, Groups *groups, int step, Error *err) {
    (void)memory, (void)step, (void)err;
    for (size_t g = 0; g < groups->n; g++) groups->items[g].episodes[3].intrinsic += 100;
    return true;
}

static bool on_even_steps(const Memory *memory, int step) {
    (void)memory;
    return step % 2 == 0;
}

static bool review_nothing(Memory *memory, cJSON **updates, const Groups *groups, int step,
                           Error *err) {
    (void)memory, (void)groups, (void)step, (void)err;
    *updates = cJSON_CreateArray();
    return true;
}

static bool apply_nothing(Memory *memory, const cJSON *updates, int step, Error *err) {
    (void)memory, (void)updates, (void)step, (void)err;
    return true;
}

static void report_nothing(Memory *memory, cJSON *metrics, int step) {
    (void)memory, (void)metrics, (void)step;
}

static void a_memory_can_add_rewards_and_train_on_other_prompts(void **state) {
    (void)state;
    Memory memory = {.arm = odd_rollouts,
                     .recall = recall_tip,
                     .add_rewards = reward_last_rollout,
                     .trains_without_memory = on_even_steps,
                     .review = review_nothing,
                     .apply = apply_nothing,
                     .report = report_nothing};
    Rig *rig = rig_open("env.max_turns=1 rollout.tasks=1");
    rig->context->memory = &memory;
    Groups groups = {0};
    for (int step = 1; step <= 2; step++) {
        cJSON *metrics = rig_step(rig, &groups, step);
        const Episode *episodes = groups.items[0].episodes;
        assert_float_equal(episodes[3].turns.items[0].advantage, 1.5,
                           0.01); /* one of four, far ahead */
        assert_int_equal(episodes[1].turns.items[0].prompt.n,
                         episodes[0].turns.items[0].prompt.n + strlen("A tip.\n"));
        /* Without the tip, both arms train on one prompt, which is fewer nodes than were sampled.
         */
        double n_saved =
            json_number(metrics, "tokens/sampler", 0) - json_number(metrics, "tokens/computed", 0);
        assert_true(step == 2 ? n_saved > 30 : n_saved == 0);
        assert_true(json_number(metrics, "policy/logprob_gap", 1) == 0);
        cJSON_Delete(metrics);
    }
    rig->context->memory = NULL;
    groups_free(&groups);
    rig_close(rig);
}

/* A turn's advantage stands for its group. */
static void add_group(Groups *groups, const int *n_turns) {
    Group *group = groups_add(groups, "task", groups->n, 3);
    for (int e = 0; e < 3; e++) {
        if (n_turns[e] < 0) group->episodes[e].error = alloc_string("lost");
        for (int t = 0; t < abs(n_turns[e]); t++)
            VEC_PUSH(&group->episodes[e].turns,
                     (Turn){.advantage = n_turns[e] < 0 ? -1 : (float)(groups->n - 1)});
    }
}

static void every_minibatch_has_its_share_of_every_group(void **state) {
    (void)state;
    Groups groups = {0};
    add_group(&groups, (int[]){5, 3, 4});
    add_group(&groups, (int[]){2, -7, 4});
    Minibatches minibatches = {0};

    expect_ok(minibatches_split(&minibatches, NULL, &groups, 7, NULL, false, &failure));
    assert_int_equal(minibatches.batches.n, 3);
    for (size_t m = 0; m < minibatches.batches.n; m++) {
        const Examples *batch = &minibatches.batches.items[m];
        assert_int_equal(batch->n, 6);
        for (size_t i = 0; i < batch->n; i++) assert_int_equal(batch->items[i].advantage, i >= 4);
    }
    minibatches_free(&minibatches);
    groups_free(&groups);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_memory_can_add_rewards_and_train_on_other_prompts),
        cmocka_unit_test(every_minibatch_has_its_share_of_every_group),
    };
    return cmocka_run_group_tests(tests, rig_set_up, rig_tear_down);
}
