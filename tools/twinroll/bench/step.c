/* step.c: times a whole RL step. */
#include <math.h>

#include "engine/base/rng.h"
#include "engine/learn/balance.h"
#include "engine/learn/minibatch.h"
#include "tools/twinroll/bench/bench.h"

typedef struct {
    Ids *prompts;        /* [bench.turns], which its trajectory borrows */
    Response *responses; /* likewise */
    uint64_t key;
    size_t n_submitted; /* turns */
} Rollout;

typedef struct {
    const Bench *bench;
    TrajectoryGroups groups;
    VEC(Rollout) rollouts;
    Minibatches minibatches;
    Received received;
    Outputs outputs;
    StepResult *result;
} Step;

static void make_group(Step *step, size_t index) {
    const Bench *bench = step->bench;
    uint64_t key = rng_derive((uint64_t)bench->options.seed, index);
    TrajectoryGroup group = {.key = key, .index = index};
    Rng rewards = {.key = rng_derive_text(key, "rewards")};
    size_t n_turns = (size_t)bench->sizes.turns, size = (size_t)bench->options.rollout.group;
    for (size_t e = 0; e < size; e++) {
        Rollout rollout = {NEW_ARRAY(Ids, n_turns), NEW_ARRAY(Response, n_turns),
                           rng_derive(key, e), 0};
        Trajectory trajectory = {.reward = rng_uniform(&rewards)};
        for (size_t t = 0; t < n_turns; t++) {
            Ids *prompt = &rollout.prompts[t];
            bench_add_tokens(bench, prompt, index, bench->sizes.shared_tokens);
            bench_add_tokens(bench, prompt, (index * size + e) * n_turns + t,
                             bench->sizes.prompt_tokens - bench->sizes.shared_tokens);
            VEC_PUSH(&trajectory.calls, (ModelCall){.prompt = prompt,
                                                    .response = &rollout.responses[t],
                                                    .observation = "",
                                                    .action = ""});
        }
        VEC_PUSH(&step->rollouts, rollout);
        VEC_PUSH(&group.trajectories, trajectory);
    }
    VEC_PUSH(&step->groups, group);
}

static void rollout_free(Rollout *rollout, int n_turns) {
    for (int t = 0; t < n_turns; t++) {
        VEC_FREE(&rollout->prompts[t]);
        response_free(&rollout->responses[t]);
    }
    free(rollout->prompts);
    free(rollout->responses);
}

static bool submit_next_turn(const Step *step, Rollout *rollout, Error *err) {
    size_t turn = rollout->n_submitted++;
    Request request = {.prompt = &rollout->prompts[turn],
                       .params = {.temperature = (float)step->bench->options.rollout.temperature,
                                  .max_tokens = step->bench->sizes.response_tokens,
                                  .key = rng_derive(rollout->key, turn)},
                       .response = &rollout->responses[turn],
                       .user = rollout};
    return scheduler_submit(step->bench->engine->scheduler, &request, err);
}

/* As in a real step, a turn waits for its own episode's last one and for no other. */
static bool roll_out(Step *step, Error *err) {
    const Engine *engine = step->bench->engine;
    const Bench *bench = step->bench;
    scheduler_set_weights(engine->scheduler, policy_model(&engine->policy), 0);
    size_t n_started = 0, n_rollouts = step->rollouts.n;
    bool ok = true;
    while (ok && n_started < MIN(n_rollouts, (size_t)bench->options.rollout.max_episodes))
        ok = submit_next_turn(step, &step->rollouts.items[n_started++], err);
    while (ok && scheduler_is_busy(engine->scheduler)) {
        RequestOutputs outputs;
        ok = scheduler_step(engine->scheduler, &outputs, err) &&
             request_outputs_check(&outputs, err);
        for (size_t i = 0; ok && i < outputs.n; i++) {
            if (!outputs.items[i].finish_reason) continue;
            Rollout *rollout = outputs.items[i].user;
            if (rollout->n_submitted < (size_t)bench->sizes.turns)
                ok = submit_next_turn(step, rollout, err);
            else if (n_started < n_rollouts)
                ok = submit_next_turn(step, &step->rollouts.items[n_started++], err);
        }
    }
    step->result->n_computed_tokens = scheduler_count_computed(engine->scheduler);
    return ok;
}

static bool update(Step *step, Error *err) {
    const Engine *engine = step->bench->engine;
    UpdateStats *stats = &step->result->updates;
    step->minibatches =
        minibatches_split(engine->cluster, &step->groups, &engine->options->update, -INFINITY, 0);
    for (size_t m = 0; m < step->minibatches.n; m++) {
        balance_examples(&engine->learner, &step->minibatches.items[m], &step->received);
        if (!update_accumulate(&engine->learner, &step->minibatches.items[m],
                               engine->options->rollout.temperature, stats, err))
            return false;
        outputs_keep_gradient(&step->outputs, stats);
        if (!update_apply(&engine->learner, engine->options->optimiser.lr, stats, err))
            return false;
    }
    return stats->n_skipped == 0 || error_set(err, "a gradient is not finite");
}

static bool run_step(void *user, Error *err) {
    Step *step = user;
    return roll_out(step, err) &&
           advantages_assign(&step->bench->engine->advantages, &step->groups, 0, err) &&
           update(step, err);
}

/* A group's common tokens count once in each phase, and their keys once in each decode pass. Only
 * decoding's traffic counts, as the other phases have far more arithmetic. */
static Cost count_cost(const Step *step) {
    const Engine *engine = step->bench->engine;
    const Bench *bench = step->bench;
    int shared = bench->sizes.shared_tokens, prompt = bench->sizes.prompt_tokens,
        response = bench->sizes.response_tokens, end = prompt + response - 1;
    double n_groups = (double)step->groups.n;
    double n_turns = (double)step->rollouts.n * bench->sizes.turns;
    Load load = {n_groups * shared + n_turns * (end - shared),
                 n_groups * cost_count_pairs(0, shared) + n_turns * cost_count_pairs(shared, end),
                 n_turns * response};
    double flops = cost_forward_flops(policy_model(&engine->policy), load) +
                   cost_training_flops(policy_model(&engine->policy), load);
    if (bench->options.update.kl > 0) flops += cost_forward_flops(engine->learner.reference, load);

    double batch =
        (double)MIN(MAX(step->rollouts.n, 1), (size_t)bench->options.rollout.max_episodes);
    double n_keys = n_turns * cost_count_pairs(prompt - shared, end - shared) +
                    n_groups * bench->sizes.turns * (response - 1) * shared;
    double bytes =
        n_turns / batch * (response - 1) * cost_weight_bytes(policy_model(&engine->policy)) +
        cost_cache_bytes(engine->policy.decoder, n_turns * (response - 1), n_keys);
    return (Cost){n_turns * (prompt + response), flops, bytes};
}

bool bench_step(const Bench *bench, StepResult *out, Error *err) {
    const Engine *engine = bench->engine;
    *out = (StepResult){0};
    Step step = {.bench = bench, .result = out};
    for (size_t g = 0; g < (size_t)bench->sizes.groups; g++)
        if (cluster_owns(engine->cluster, g)) make_group(&step, g);
    Work work = {bench->device, engine->cluster, run_step, &step, count_cost(&step)};
    bool ok = outputs_open(&step.outputs, bench, err) && timing_repeat(&out->timing, &work, 1, err);
    if (ok) {
        update_collect_stats(&engine->learner, &out->updates);
        cluster_all_reduce_counts(engine->cluster, &out->n_computed_tokens, 1);
        for (size_t m = 0; m < step.minibatches.n; m++)
            outputs_add_batch(&step.outputs, &step.minibatches.items[m]);
    }
    ok = ok && outputs_write(&step.outputs, err);
    outputs_close(&step.outputs);
    minibatches_free(&step.minibatches);
    received_free(&step.received);
    for (size_t i = 0; i < step.rollouts.n; i++)
        rollout_free(&step.rollouts.items[i], bench->sizes.turns);
    VEC_FREE(&step.rollouts);
    trajectory_groups_free(&step.groups);
    return ok;
}
