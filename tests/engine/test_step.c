/* What the step loop does for a Memory, and how groups of trajectories become advantages. */
#include <math.h>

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

/* A trajectory has so many calls, and that reward; a negative number is one that failed. */
static void add_group(TrajectoryGroups *groups, const int *n_calls, size_t n_trajectories) {
    TrajectoryGroup group = {.key = groups->n};
    for (size_t i = 0; i < n_trajectories; i++) {
        Trajectory trajectory = {.reward = n_calls[i], .failed = n_calls[i] < 0};
        for (int c = 0; c < abs(n_calls[i]); c++) VEC_PUSH(&trajectory.calls, (ModelCall){0});
        VEC_PUSH(&group.trajectories, trajectory);
    }
    VEC_PUSH(groups, group);
}

static TrajectoryGroups make_ragged_groups(void) {
    TrajectoryGroups groups = {0};
    add_group(&groups, NULL, 0);
    add_group(&groups, (int[]){1, 2, 3}, 3);
    add_group(&groups, (int[]){2}, 1);
    add_group(&groups, (int[]){3, 1, -2, 1, 1}, 5);
    add_group(&groups, NULL, 0);
    return groups;
}

static void expect_ragged_advantages(const Rig *rig, const float wanted[][5]) {
    TrajectoryGroups groups = make_ragged_groups();
    expect_ok(advantages_assign(&rig->engine->advantages, &groups, 0, &failure));
    for (size_t g = 0; g < groups.n; g++) {
        for (size_t i = 0; i < groups.items[g].trajectories.n; i++) {
            const Trajectory *trajectory = &groups.items[g].trajectories.items[i];
            for (size_t c = 0; c < trajectory->calls.n; c++)
                assert_true(fabsf(trajectory->calls.items[c].advantage - wanted[g][i]) < 1e-5f);
        }
    }
    trajectory_groups_free(&groups);
}

/* The plans have room for all at once, and then too little for groups, trajectories and calls.
 * Calls with no state get nothing from GiGPO. */
static void groups_of_any_size_get_their_advantages_whatever_was_planned(void **state) {
    (void)state;
    static const char *const PLANS[] = {
        "rollout.tasks=5 rollout.group=5 env.max_turns=3 train.advantage=gigpo",
        "rollout.tasks=1 rollout.group=9 env.max_turns=3",
        "rollout.tasks=3 rollout.group=2 env.max_turns=9",
        "rollout.tasks=3 rollout.group=3 env.max_turns=1"};
    static const float WANTED[][5] = {{0}, {-1, 0, 1}, {0}, {1.5f, -0.5f, 0, -0.5f, -0.5f}, {0}};
    for (size_t p = 0; p < COUNT_OF(PLANS); p++) {
        Rig *rig = rig_open(PLANS[p]);
        expect_ragged_advantages(rig, WANTED);
        rig_close(rig);
    }
}

static void rloo_leaves_out_each_episode_and_those_that_failed(void **state) {
    (void)state;
    static const float WANTED[][5] = {
        {0}, {-1.5f, 0, 1.5f}, {0}, {2, -2.0f / 3, 0, -2.0f / 3, -2.0f / 3}, {0}};
    Rig *rig = rig_open("rollout.tasks=5 rollout.group=5 train.advantage=rloo");
    expect_ragged_advantages(rig, WANTED);
    rig_close(rig);
}

static void a_group_beyond_the_plan_is_refused(void **state) {
    (void)state;
    Rig *rig = rig_open("rollout.tasks=2 rollout.group=2 env.max_turns=2");
    for (int too_many_calls = 0; too_many_calls < 2; too_many_calls++) {
        TrajectoryGroups groups = {0};
        add_group(&groups, too_many_calls ? (int[]){4, 5} : (int[]){1, 1, 1, 1, 1},
                  too_many_calls ? 2 : 5);
        Error err;
        assert_false(advantages_assign(&rig->engine->advantages, &groups, 0, &err));
        assert_non_null(strstr(err.message, "room for 4 trajectories and 8 calls"));
        trajectory_groups_free(&groups);
    }
    rig_close(rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_memory_can_add_rewards_and_train_on_other_prompts),
        cmocka_unit_test(groups_of_any_size_get_their_advantages_whatever_was_planned),
        cmocka_unit_test(rloo_leaves_out_each_episode_and_those_that_failed),
        cmocka_unit_test(a_group_beyond_the_plan_is_refused),
    };
    return cmocka_run_group_tests(tests, rig_set_up, rig_tear_down);
}
