#include "tools/twinroll/bench/step.h"

#include "engine/base/rng.h"
#include "engine/learn/minibatch.h"
#include "tools/twinroll/bench/outputs.h"

typedef struct {
    Episode *episode;
    uint64_t key;
    size_t n_asked; /* turns */
} Player;

typedef struct {
    const Bench *bench;
    Groups groups;
    VEC(Player) players;
    Minibatches minibatches;
    Outputs outputs;
    StepResult *result;
} Step;

static void make_group(Step *step, size_t index) {
    const Bench *bench = step->bench;
    const Settings *settings = &bench->settings;
    uint64_t key = rng_derive((uint64_t)settings->engine.seed, index);
    Group *group = groups_add(&step->groups, "bench", key, settings->engine.rollout.group);
    group->index = index;
    Rng rewards = {.key = rng_derive_text(key, "rewards")};
    size_t n_turns = (size_t)settings->bench.turns;
    for (size_t e = 0; e < (size_t)group->n_episodes; e++) {
        Episode *episode = &group->episodes[e];
        episode->reward = rng_uniform(&rewards);
        VEC_PUSH(&step->players, (Player){episode, rng_derive(key, e), 0});
        for (size_t t = 0; t < n_turns; t++) {
            Turn turn = {.observation = alloc_string(""), .valid = true};
            bench_add_tokens(bench, &turn.prompt, index, settings->bench.shared_tokens);
            bench_add_tokens(bench, &turn.prompt,
                             (index * (size_t)group->n_episodes + e) * n_turns + t,
                             settings->bench.prompt_tokens - settings->bench.shared_tokens);
            VEC_PUSH(&episode->turns, turn);
        }
    }
}

static bool ask_next_turn(const Step *step, Player *player, Error *err) {
    Turn *turn = &player->episode->turns.items[player->n_asked];
    Request request = {.prompt = &turn->prompt,
                       .rules = {.max_tokens = step->bench->settings.bench.response_tokens},
                       .key = rng_derive(player->key, player->n_asked++),
                       .response = &turn->sampled,
                       .user = player};
    return scheduler_submit(step->bench->engine->scheduler, &request, err);
}

/* As in a real step, a turn waits for its own episode's last one and for no other. */
static bool roll_out(Step *step, Error *err) {
    const Engine *engine = step->bench->engine;
    const Settings *settings = &step->bench->settings;
    scheduler_begin(engine->scheduler, engine->adapter,
                    (float)settings->engine.rollout.temperature);
    size_t n_started = 0, n_players = step->players.n;
    bool ok = true;
    while (ok && n_started < MIN(n_players, (size_t)settings->engine.rollout.max_episodes))
        ok = ask_next_turn(step, &step->players.items[n_started++], err);
    Users done = {0};
    while (ok && scheduler_is_busy(engine->scheduler)) {
        done.n = 0;
        ok = scheduler_step(engine->scheduler, &done, err);
        for (size_t i = 0; ok && i < done.n; i++) {
            Player *player = done.items[i];
            if (player->n_asked < player->episode->turns.n)
                ok = ask_next_turn(step, player, err);
            else if (n_started < n_players)
                ok = ask_next_turn(step, &step->players.items[n_started++], err);
        }
    }
    VEC_FREE(&done);
    step->result->n_computed_tokens = scheduler_count_computed(engine->scheduler);
    return ok;
}

static bool update(Step *step, Error *err) {
    const Engine *engine = step->bench->engine;
    UpdateStats *stats = &step->result->updates;
    if (!minibatches_split(&step->minibatches, engine->cluster, &step->groups,
                           (size_t)engine->options->update.minibatch_turns, NULL, false, err))
        return false;
    for (size_t m = 0; m < step->minibatches.batches.n; m++) {
        if (!update_accumulate(&engine->learner, &step->minibatches.batches.items[m], stats, err))
            return false;
        outputs_keep_gradient(&step->outputs, stats);
        if (!update_apply(&engine->learner, stats, err)) return false;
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
    const Settings *settings = &step->bench->settings;
    int shared = settings->bench.shared_tokens, prompt = settings->bench.prompt_tokens,
        response = settings->bench.response_tokens, end = prompt + response - 1;
    double n_groups = (double)step->groups.n;
    double n_turns = (double)step->players.n * settings->bench.turns;
    Load load = {n_groups * shared + n_turns * (end - shared),
                 n_groups * cost_count_pairs(0, shared) + n_turns * cost_count_pairs(shared, end),
                 n_turns * response};
    double flops = cost_forward_flops(engine->decoder, engine->adapter, load) +
                   cost_training_flops(engine->adapter, load);
    if (settings->engine.update.kl > 0)
        flops += cost_forward_flops(engine->decoder, engine->reference, load);

    double batch =
        (double)MIN(MAX(step->players.n, 1), (size_t)settings->engine.rollout.max_episodes);
    double n_keys = n_turns * cost_count_pairs(prompt - shared, end - shared) +
                    n_groups * settings->bench.turns * (response - 1) * shared;
    double bytes = n_turns / batch * (response - 1) * cost_weight_bytes(engine->adapter) +
                   n_keys * (double)decoder_page_bytes(engine->decoder);
    return (Cost){n_turns * (prompt + response), flops, bytes};
}

bool bench_step(const Bench *bench, StepResult *out, Error *err) {
    const Engine *engine = bench->engine;
    *out = (StepResult){0};
    Step step = {.bench = bench, .result = out};
    for (size_t g = 0; g < (size_t)bench->settings.bench.groups; g++)
        if (cluster_owns(engine->cluster, g)) make_group(&step, g);
    Work work = {bench->device, engine->cluster, run_step, &step, count_cost(&step)};
    bool ok = outputs_open(&step.outputs, bench, err) && timing_repeat(&out->timing, &work, 1, err);
    if (ok) {
        update_collect_stats(&engine->learner, &out->updates);
        cluster_add_counts(engine->cluster, &out->n_computed_tokens, 1);
        for (size_t m = 0; m < step.minibatches.batches.n; m++)
            outputs_add_batch(&step.outputs, &step.minibatches.batches.items[m]);
    }
    ok = ok && outputs_write(&step.outputs, err);
    outputs_close(&step.outputs);
    minibatches_free(&step.minibatches);
    VEC_FREE(&step.players);
    groups_free(&step.groups);
    return ok;
}
