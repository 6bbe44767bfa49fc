#include "engine/learn/minibatch.h"

#include "engine/base/rng.h"

static size_t count_calls(const TrajectoryGroup *group) {
    size_t n_calls = 0;
    for (size_t i = 0; i < group->trajectories.n + group->twins.n; i++) {
        const Trajectory *trajectory = trajectory_group_at(group, i);
        for (size_t c = 0; !trajectory->failed && c < trajectory->calls.n; c++)
            n_calls += !trajectory->calls.items[c].skipped;
    }
    return n_calls;
}

/* This is where RL chooses a call's loss and weight. */
static Example example_of_call(const ModelCall *call, float min_logprob) {
    Example example = example_make(call->prompt, call->response, LOSS_POLICY_GRADIENT);
    if (call->distil_weight > 0) {
        example.loss = LOSS_DISTILLATION;
        example.weight = call->distil_weight;
    }
    example.advantage = call->advantage;
    example.min_logprob = min_logprob;
    example.off_policy = call->off_policy;
    example.unit_ratio = call->steered;
    return example;
}

static void split_group(Minibatches *minibatches, const TrajectoryGroup *group, float min_logprob) {
    size_t n_calls = count_calls(group), n_placed = 0;
    if (n_calls == 0) return;
    size_t n = group->trajectories.n + group->twins.n;
    AUTO_FREE int32_t *order = NEW_ARRAY(int32_t, n);
    rng_permutation(&(Rng){.key = rng_derive_text(group->key, "order")}, order, n);
    for (size_t i = 0; i < n; i++) {
        const Trajectory *trajectory = trajectory_group_at(group, (size_t)order[i]);
        for (size_t c = 0; !trajectory->failed && c < trajectory->calls.n; c++) {
            if (trajectory->calls.items[c].skipped) continue;
            Examples *batch = &minibatches->items[n_placed++ * minibatches->n / n_calls];
            VEC_PUSH(batch, example_of_call(&trajectory->calls.items[c], min_logprob));
        }
    }
}

Minibatches minibatches_split(Cluster *cluster, const TrajectoryGroups *groups,
                              const UpdateOptions *options, float min_logprob) {
    size_t n_calls = 0;
    for (size_t g = 0; g < groups->n; g++) n_calls += count_calls(&groups->items[g]);
    cluster_all_reduce_counts(cluster, &n_calls, 1);
    Minibatches minibatches = {0};
    while (minibatches.n * (size_t)options->minibatch_turns < n_calls)
        VEC_PUSH(&minibatches, (Examples){0});
    for (size_t g = 0; g < groups->n; g++)
        split_group(&minibatches, &groups->items[g], min_logprob);
    return minibatches;
}

void minibatches_free(Minibatches *minibatches) {
    for (size_t m = 0; m < minibatches->n; m++) VEC_FREE(&minibatches->items[m]);
    VEC_FREE(minibatches);
}
