#include "engine/learn/advantages.h"

#include "engine/learn/gigpo.h"

static const char *const ADVANTAGE_NAMES[] = {
    [ADVANTAGE_EPISODE] = "episode", [ADVANTAGE_TURN] = "turn", [ADVANTAGE_GIGPO] = "gigpo", NULL};

#define ROWS_OF AdvantageOptions
const ConfigRow ADVANTAGE_ROWS[] = {
    CHOICE_ROW(kind, "train.advantage", ADVANTAGE_EPISODE, ADVANTAGE_NAMES, KEY_TRAINING,
               "Normalise one score per episode or one per turn. gigpo adds to the first a "
               "comparison of turns with the same observation."),
    NUMBER_ROW(gigpo_gamma, "train.gigpo_gamma", 0.95, 0, 1, KEY_TRAINING,
               "For gigpo: the discount on the rewards still to come, for each turn."),
    NUMBER_ROW(gigpo_weight, "train.gigpo_weight", 1, 0, 1e6, KEY_TRAINING,
               "For gigpo: weight of the turns' comparison."),
    NUMBER_ROW(penalty, "train.penalty", 1, 0, 1e6, KEY_TRAINING,
               "Taken off the score for invalid turns."),
    {0},
};
#undef ROWS_OF

Advantages advantages_lay_out(Arena *arena, const AdvantageOptions *options, int n_groups,
                              int group_size, int n_turns) {
    size_t n_episodes = (size_t)n_groups * (size_t)group_size;
    size_t max_turns = n_episodes * (size_t)n_turns;
    Advantages advantages = {.device = arena->device, .options = options};
    advantages.outcomes = ARENA_ARRAY(arena, Outcome, n_episodes);
    advantages.turn_invalid = ARENA_ARRAY(arena, uint8_t, max_turns);
    advantages.group_credits = ARENA_ARRAY(arena, GroupCredit, n_groups);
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
    const AdvantageOptions *options = advantages->options;
    size_t n_turns = upload_outcomes(advantages, groups);
    Outcomes outcomes = {.n_groups = (int)groups->n,
                         .group_size = groups->items->n_episodes,
                         .episodes = advantages->outcomes,
                         .turn_invalid = advantages->turn_invalid,
                         .credit_weight = credit_weight,
                         .penalty = options->penalty,
                         .per_turn = options->kind == ADVANTAGE_TURN};
    device->advantages(device, advantages->group_credits, advantages->episode_credits,
                       advantages->turn_advantages, &outcomes);

    size_t group_size = (size_t)outcomes.group_size;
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
        if (options->kind == ADVANTAGE_GIGPO)
            gigpo_add(group, options->gigpo_gamma, options->gigpo_weight, options->penalty);
    }
    free(of_turns);
    free(of_episodes);
    free(of_groups);
    return device_finish(device, err);
}
