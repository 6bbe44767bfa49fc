#include "engine/learn/advantages.h"

#include "engine/learn/gigpo.h"

Advantages advantages_lay_out(Arena *arena, const Settings *settings) {
    size_t n_episodes = (size_t)settings->rollout_tasks * (size_t)settings->rollout_group;
    size_t max_turns = n_episodes * (size_t)settings->env_max_turns;
    Advantages advantages = {.device = arena->device, .settings = settings};
    advantages.outcomes = ARENA_ARRAY(arena, Outcome, n_episodes);
    advantages.turn_invalid = ARENA_ARRAY(arena, uint8_t, max_turns);
    advantages.group_credits = ARENA_ARRAY(arena, GroupCredit, settings->rollout_tasks);
    advantages.episode_credits = ARENA_ARRAY(arena, EpisodeCredit, n_episodes);
    advantages.turn_advantages = ARENA_ARRAY(arena, float, max_turns);
    return advantages;
}

/* Returns the number of turns. */
static size_t upload_outcomes(const Advantages *advantages, const Groups *groups) {
    VEC(Outcome) outcomes = {0};
    VEC(uint8_t) invalid = {0};
    for (const Group *group = groups->items; group < groups->items + groups->n; group++) {
        for (const Episode *episode = group->episodes;
             episode < group->episodes + group->n_episodes; episode++) {
            VEC_PUSH(&outcomes, (Outcome){.reward = episode->reward + episode->intrinsic,
                                          .first_turn = (int32_t)invalid.n,
                                          .n_turns = (int32_t)episode->turns.n,
                                          .success = episode_outcome(episode, group),
                                          .skill_arm = episode->arm == ARM_SKILL,
                                          .failed = !episode_counts(episode),
                                          .forfeit = episode->forfeit});
            for (size_t t = 0; t < episode->turns.n; t++)
                VEC_PUSH(&invalid, !episode->turns.items[t].valid);
        }
    }
    size_t n_turns = invalid.n;
    UPLOAD_VEC(advantages->device, advantages->outcomes, &outcomes);
    if (n_turns) UPLOAD_VEC(advantages->device, advantages->turn_invalid, &invalid);
    VEC_FREE(&outcomes);
    VEC_FREE(&invalid);
    return n_turns;
}

static void *download(Device *device, const void *memory, size_t n_items, size_t item_bytes) {
    void *host = alloc_zeroed(n_items, item_bytes);
    device->download(device, host, memory, n_items * item_bytes);
    return host;
}

bool advantages_assign(const Advantages *advantages, Groups *groups, double credit_weight,
                       Error *err) {
    if (groups->n == 0) return true;
    Device *device = advantages->device;
    const Settings *settings = advantages->settings;
    size_t n_turns = upload_outcomes(advantages, groups);
    Outcomes outcomes = {.n_groups = (int)groups->n,
                         .group_size = settings->rollout_group,
                         .episodes = advantages->outcomes,
                         .turn_invalid = advantages->turn_invalid,
                         .credit_weight = credit_weight,
                         .penalty = settings->train_penalty,
                         .per_turn = text_equal(settings->train_advantage, "turn")};
    device->advantages(device, advantages->group_credits, advantages->episode_credits,
                       advantages->turn_advantages, &outcomes);

    size_t group_size = (size_t)settings->rollout_group;
    GroupCredit *of_groups =
        download(device, advantages->group_credits, groups->n, sizeof *of_groups);
    EpisodeCredit *of_episodes =
        download(device, advantages->episode_credits, groups->n * group_size, sizeof *of_episodes);
    float *of_turns = download(device, advantages->turn_advantages, n_turns, sizeof *of_turns);
    for (size_t g = 0, turn = 0; g < groups->n; g++) {
        Group *group = &groups->items[g];
        group->paired = of_groups[g].paired;
        group->credit = of_groups[g].credit;
        for (size_t e = 0; e < group_size; e++) {
            Episode *episode = &group->episodes[e];
            episode->credit = of_episodes[g * group_size + e].credit;
            episode->intrinsic += of_episodes[g * group_size + e].intrinsic;
            for (size_t t = 0; t < episode->turns.n; t++)
                episode->turns.items[t].advantage = of_turns[turn++];
        }
        if (text_equal(settings->train_advantage, "gigpo"))
            gigpo_add(group, settings->train_gigpo_gamma, settings->train_gigpo_weight,
                      settings->train_penalty);
    }
    free(of_turns);
    free(of_episodes);
    free(of_groups);
    return device_finish(device, err);
}
