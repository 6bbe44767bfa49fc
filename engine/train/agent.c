#include "engine/train/agent.h"

#include "engine/base/log.h"

Prompter agent_prompter(const Agent *agent) {
    return (Prompter){agent->settings, agent->env, &agent->engine->vocabulary};
}

static const char *first_error(const Groups *groups, const char **task_id) {
    for (const Group *group = groups->items; group < groups->items + groups->n; group++) {
        *task_id = group->task_id;
        for (int e = 0; e < group->n_episodes; e++)
            if (group->episodes[e].error) return group->episodes[e].error;
    }
    return NULL;
}

static void warn_of_losses(const Groups *groups, const Settings *settings) {
    Tally tally = tally_groups(groups, BOTH_ARMS);
    const char *task_id = NULL, *cause = first_error(groups, &task_id);
    if (cause)
        log_warning("%zu of %zu episodes ended in an error and are left out. The first, on %s: %s",
                    tally.n_errors, tally.n_errors + tally.n_episodes, task_id, cause);
    if (settings->rollout_constrain && tally.n_cut_off)
        log_warning("rollout.max_response_tokens cut off %zu of %zu responses", tally.n_cut_off,
                    tally.n_turns);
}

bool agent_play(const Agent *agent, Groups *groups, Split split, Error *err) {
    const Settings *settings = agent->settings;
    Engine *engine = agent->engine;
    Prompter prompter = agent_prompter(agent);
    Scheduler scheduler = {.loop = agent->loop,
                           .env = agent->env,
                           .memory = agent->memory,
                           .sampler = engine->sampler,
                           .prompter = &prompter,
                           .same_noise = split == SPLIT_VALIDATION};
    double temperature =
        split == SPLIT_TRAIN ? settings->rollout_temperature : settings->eval_temperature;
    sampler_begin(engine->sampler, engine->adapter, (float)temperature);
    if (!scheduler_play(&scheduler, groups, err)) return false;
    warn_of_losses(groups, settings);
    return true;
}

static void tally_episode(Tally *tally, const Episode *episode) {
    if (episode->error) {
        tally->n_errors++;
        return;
    }
    tally->n_episodes++;
    tally->n_successes += episode->success;
    tally->reward += episode->reward;
    tally->n_turns += episode->turns.n;
    for (size_t t = 0; t < episode->turns.n; t++) {
        const Turn *turn = &episode->turns.items[t];
        tally->n_invalid += !turn->valid;
        tally->n_cut_off += turn->sampled.cut_off;
        tally->n_shortened += turn->n_dropped > 0;
        tally->n_with_memory += turn->memory != NULL;
        tally->n_tokens += turn->prompt.n + turn->sampled.ids.n;
        tally->n_response_tokens += turn->sampled.ids.n;
    }
}

Tally tally_groups(const Groups *groups, int arm) {
    Tally tally = {0};
    for (const Group *group = groups->items; group < groups->items + groups->n; group++)
        for (int e = 0; e < group->n_episodes; e++)
            if (arm == BOTH_ARMS || (int)group->episodes[e].arm == arm)
                tally_episode(&tally, &group->episodes[e]);
    return tally;
}
