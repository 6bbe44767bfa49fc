#include "engine/train/agent.h"

#include "engine/base/log.h"

Prompter agent_prompter(const Agent *agent) {
    return (Prompter){agent->settings, agent->env, &agent->engine->vocabulary};
}

static bool check_errors(const Groups *groups, Error *err) {
    Tally tally = tally_groups(groups, BOTH_ARMS);
    for (const Group *group = groups->items; group < groups->items + groups->n; group++) {
        for (int e = 0; e < group->n_episodes; e++) {
            const char *cause = group->episodes[e].error;
            if (!cause) continue;
            if (tally.n_episodes == 0)
                return error_set(err, "every episode ended in an error. The first, on %s: %s",
                                 group->task_id, cause);
            log_warning(
                "%zu of %zu episodes ended in an error and are left out. The first, on %s: %s",
                tally.n_errors, tally.n_errors + tally.n_episodes, group->task_id, cause);
            return true;
        }
    }
    return true;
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
    return scheduler_play(&scheduler, groups, err) && check_errors(groups, err);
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
