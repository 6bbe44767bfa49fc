/* How a step's turns are divided among its updates, and what that costs in nodes of token trees. */
#include <math.h>

#include "engine/base/rng.h"
#include "engine/learn/minibatch.h"
#include "tests/engine/rig.h"

/* A group's prompts begin with `n_shared` tokens. Then each turn has `n_own`, after all of its
 * episode's earlier ones if it `is_chat`. */
typedef struct {
    size_t n_episodes, n_turns, n_shared, n_own;
    bool is_chat;
} Shape;

typedef struct {
    TrajectoryGroups groups;
    Ids *prompts;
    size_t n_prompts;
    Response response;
    Minibatches minibatches;
} Step;

static void add_tokens(Ids *ids, uint64_t key, size_t n) {
    for (size_t i = 0; i < n; i++) VEC_PUSH(ids, (int32_t)(rng_derive(key, i) >> 40));
}

/* A call's advantage is its number in the step. */
static void add_episode(Step *step, TrajectoryGroup *group, Shape shape) {
    Trajectory trajectory = {0};
    size_t first = step->n_prompts;
    for (size_t t = 0; t < shape.n_turns; t++) {
        Ids *prompt = &step->prompts[step->n_prompts++];
        add_tokens(prompt, ~group->key, shape.n_shared);
        for (size_t shown = shape.is_chat ? 0 : t; shown <= t; shown++)
            add_tokens(prompt, first + shown, shape.n_own);
        VEC_PUSH(&trajectory.calls, (ModelCall){.prompt = prompt,
                                                .response = &step->response,
                                                .advantage = (float)(first + t)});
    }
    VEC_PUSH(&group->trajectories, trajectory);
}

static void make_step(Step *step, Shape shape, size_t n_groups) {
    *step = (Step){.prompts = NEW_ARRAY(Ids, n_groups * shape.n_episodes * shape.n_turns)};
    response_add(&step->response, 1, 0, 0, NULL, 0);
    for (size_t g = 0; g < n_groups; g++) {
        TrajectoryGroup group = {.key = g, .index = g};
        for (size_t e = 0; e < shape.n_episodes; e++) add_episode(step, &group, shape);
        VEC_PUSH(&step->groups, group);
    }
}

static void split(Step *step, int minibatch_turns) {
    step->minibatches = minibatches_split(
        NULL, &step->groups, &(UpdateOptions){.minibatch_turns = minibatch_turns}, -INFINITY, 0);
}

static void step_free(Step *step) {
    minibatches_free(&step->minibatches);
    trajectory_groups_free(&step->groups);
    for (size_t i = 0; i < step->n_prompts; i++) VEC_FREE(&step->prompts[i]);
    free(step->prompts);
    response_free(&step->response);
}

static size_t count_nodes(Shape shape, size_t n_groups) {
    AUTO(step_free) Step step;
    make_step(&step, shape, n_groups);
    split(&step, 128);
    size_t n_nodes = 0;
    for (size_t m = 0; m < step.minibatches.n; m++) {
        examples_sort(&step.minibatches.items[m]);
        n_nodes += examples_count_nodes(&step.minibatches.items[m]);
    }
    return n_nodes;
}

static void ten_times_the_groups_cost_at_most_eleven_times_the_nodes(void **state) {
    (void)state;
    static const Shape SHAPES[] = {{8, 1, 300, 5, false},
                                   {8, 4, 100, 6, false},
                                   {8, 20, 60, 200, false},
                                   {4, 8, 50, 20, true}};
    for (size_t s = 0; s < COUNT_OF(SHAPES); s++)
        for (size_t n_groups = 1; n_groups <= 16; n_groups *= 4)
            assert_in_range(count_nodes(SHAPES[s], 10 * n_groups), 1,
                            11 * count_nodes(SHAPES[s], n_groups));
}

static void each_turn_is_in_one_of_equal_minibatches_unless_it_failed(void **state) {
    (void)state;
    AUTO(step_free) Step step;
    make_step(&step, (Shape){3, 7, 10, 30, false}, 5);
    step.groups.items[0].trajectories.items[0].failed = true;
    split(&step, 16);
    assert_int_equal(step.minibatches.n, 7);
    int n_uses[105] = {0};
    for (size_t m = 0; m < step.minibatches.n; m++) {
        const Examples *batch = &step.minibatches.items[m];
        assert_int_equal(batch->n, 14);
        for (size_t i = 0; i < batch->n; i++) n_uses[(int)batch->items[i].advantage]++;
    }
    for (size_t i = 0; i < COUNT_OF(n_uses); i++) assert_int_equal(n_uses[i], i >= 7);
}

static void groups_that_share_little_are_in_every_minibatch(void **state) {
    (void)state;
    enum { N_GROUPS = 16, N_TURNS = 8 * 35 };
    AUTO(step_free) Step step;
    make_step(&step, (Shape){8, 35, 20, 70, false}, N_GROUPS);
    split(&step, 128);
    assert_int_equal(step.minibatches.n, 35);
    for (size_t m = 0; m < step.minibatches.n; m++) {
        const Examples *batch = &step.minibatches.items[m];
        unsigned seen = 0;
        for (size_t i = 0; i < batch->n; i++)
            seen |= 1U << (int)batch->items[i].advantage / N_TURNS;
        assert_int_equal(seen, (1U << N_GROUPS) - 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ten_times_the_groups_cost_at_most_eleven_times_the_nodes),
        cmocka_unit_test(each_turn_is_in_one_of_equal_minibatches_unless_it_failed),
        cmocka_unit_test(groups_that_share_little_are_in_every_minibatch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
