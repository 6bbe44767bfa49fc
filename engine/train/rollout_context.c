#include "engine/train/rollout_context.h"

#include "engine/base/log.h"

Prompter agent_prompter(const Agent *agent) {
    const Vocabulary *vocabulary = &agent->engine->vocabulary;
    return (Prompter){agent->settings, agent->env, vocabulary,
                      chat_opens_thought(vocabulary->chat)};
}

static void warn_of_losses(const Tallies *tallies, const Settings *settings) {
    Tally tally = tallies_sum(tallies, BOTH_ARMS, NULL);
    if (tally.n_errors)
        log_warning("%zu of %zu episodes ended in an error, %zu of them through their own action, "
                    "and count as losses. The first, %s",
                    tally.n_errors, tally.n_episodes, tally.n_forfeits, tallies->first_error);
    if (settings->rollout_constrain && tally.n_cut_off)
        log_warning("rollout.max_response_tokens cut off %zu of %zu responses", tally.n_cut_off,
                    tally.n_turns);
}

bool agent_play(const Agent *agent, Groups *groups, Tallies *tallies, Play *play, Error *err) {
    const Settings *settings = agent->settings;
    Engine *engine = agent->engine;
    Prompter prompter = agent_prompter(agent);
    Scheduler scheduler = {.loop = agent->loop,
                           .env = agent->env,
                           .memory = agent->memory,
                           .sampler = engine->sampler,
                           .prompter = &prompter,
                           .activity = play->split == SPLIT_TRAIN ? "playing" : "validating",
                           .same_noise = play->split == SPLIT_VALIDATION,
                           .trial = play->trial,
                           .recall_s = &play->recall_s};
    double temperature =
        play->split == SPLIT_TRAIN ? settings->rollout_temperature : settings->eval_temperature;
    sampler_begin(engine->sampler, engine->adapter, (float)temperature);
    if (!scheduler_play(&scheduler, groups, err)) return false;
    /* Validation knows what training has seen, and leaves no trace on it. */
    Habits habits = engine->habits;
    *tallies = tallies_collect(agent->cluster, groups, &habits);
    if (play->split == SPLIT_TRAIN) engine->habits = habits;
    if (cluster_rank(agent->cluster) == 0) warn_of_losses(tallies, settings);
    return true;
}

bool agent_remember(const Agent *agent, cJSON **review, int step, Error *err) {
    Memory *memory = agent->memory;
    if (memory->conclude && !memory->conclude(memory, err)) return false;
    *review = cluster_collect_json(agent->cluster, *review);
    return memory->apply(memory, *review, step, err);
}
