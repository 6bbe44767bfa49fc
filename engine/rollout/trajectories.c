#include "engine/rollout/trajectories.h"

/* A twin's first response was sampled among a few actions, and is trained among all. */
static bool add_call(Trajectory *trajectory, Episode *episode, size_t t, const Prompter *prompter,
                     bool without_memory, Error *err) {
    const Fork *fork = &episode->fork;
    Turn *turn = &episode->turns.items[t];
    bool is_bare = (without_memory || fork->parent) && turn->memory && !trajectory->failed;
    bool is_imposed = t == fork->turn && fork->options.n;
    if (is_bare && !prompt_render(prompter, &turn->bare_prompt, &(int){0}, episode, t, false, err))
        return false;
    Request request = response_request(prompter, turn);
    request.response = &turn->bare_response;
    if (is_imposed && !constraint_impose(prompter->vocabulary, &request, &turn->sampled, err))
        return false;
    VEC_PUSH(&trajectory->calls,
             (ModelCall){.prompt = is_bare ? &turn->bare_prompt : &turn->prompt,
                         .sampled_prompt = is_bare ? &turn->prompt : NULL,
                         .response = is_imposed ? &turn->bare_response : &turn->sampled,
                         .observation = turn->observation,
                         .state = turn->state,
                         .action = turn_played(turn),
                         .reward = turn->reward,
                         .invalid = !turn->valid,
                         .unheard = turn->unheard,
                         .off_policy = is_bare || is_imposed,
                         .steered = fork->parent && (is_bare || is_imposed)});
    return true;
}

static bool make_trajectory(Trajectory *trajectory, Episode *episode, const Group *group,
                            const Prompter *prompter, bool without_memory, Error *err) {
    *trajectory = (Trajectory){.reward = episode->reward,
                               .intrinsic = episode->intrinsic,
                               .success = episode_outcome(episode, group),
                               .skill_arm = episode->arm == ARM_SKILL,
                               .failed = !episode_counts(episode),
                               .forfeit = episode->forfeit,
                               .won = episode->fork.won,
                               .shortfall = episode->fork.shortfall};
    for (size_t t = episode->fork.turn; t < episode->turns.n; t++)
        if (!add_call(trajectory, episode, t, prompter, without_memory, err)) return false;
    return true;
}

static bool is_trained(const Episode *episode) {
    return !episode->fork.parent || episode->fork.kept;
}

bool rollout_make_trajectories(TrajectoryGroups *out, Groups *groups, const Prompter *prompter,
                               bool without_memory, Error *err) {
    for (const Group *group = groups->items; group < groups->items + groups->n; group++) {
        VEC_PUSH(out, (TrajectoryGroup){.key = group->key, .index = group->index});
        TrajectoryGroup *made = &VEC_LAST(out);
        for (size_t e = 0; e < group_count_played(group); e++) {
            Episode *episode = group_played(group, e);
            if (!is_trained(episode)) continue;
            Trajectories *list = episode->fork.parent ? &made->twins : &made->trajectories;
            VEC_PUSH(list, (Trajectory){0});
            if (!make_trajectory(&VEC_LAST(list), episode, group, prompter, without_memory, err))
                return false;
        }
    }
    return true;
}

Trajectory *rollout_find_trajectory(const TrajectoryGroup *made, const Group *group, size_t e) {
    size_t n_before = 0;
    for (size_t i = 0; i < e; i++) n_before += is_trained(group_played(group, i));
    return is_trained(group_played(group, e)) ? trajectory_group_at(made, n_before) : NULL;
}

void rollout_record_advantages(Groups *groups, const TrajectoryGroups *scored) {
    for (size_t g = 0; g < groups->n; g++) {
        Group *group = &groups->items[g];
        group->paired = scored->items[g].paired;
        group->credit = scored->items[g].credit;
        for (size_t e = 0; e < group_count_played(group); e++) {
            Episode *episode = group_played(group, e);
            const Trajectory *trajectory = rollout_find_trajectory(&scored->items[g], group, e);
            if (!trajectory) continue;
            if (!episode->fork.parent) episode->credit = trajectory->credit;
            episode->intrinsic = trajectory->intrinsic;
            for (size_t c = 0; c < trajectory->calls.n; c++) {
                const ModelCall *call = &trajectory->calls.items[c];
                Turn *turn = &episode->turns.items[episode->fork.turn + c];
                turn->advantage = call->advantage;
                turn->distilled = call->distil_weight > 0 && !call->skipped;
            }
        }
    }
}
