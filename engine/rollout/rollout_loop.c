#include "engine/rollout/rollout_loop.h"

#include "engine/base/log.h"
#include "engine/base/rng.h"
#include "engine/rollout/prompt.h"

/* It waits for the environment, then in `answered`, then for its response. */
typedef struct {
    struct Rollouts *rollouts;
    Episode *episode;
    EnvEpisode *env_episode;  /* NULL before and after */
    uint64_t key, memory_key; /* of the noise on turns without the memory, and with it */
    bool is_over;
} ActiveEpisode;

typedef struct Rollouts {
    const RolloutLoop *rollout_loop;
    const Groups *groups;
    ActiveEpisode *active_episodes; /* one for each episode, in order */
    size_t n_started, n_active;
    size_t next_group;
    int next_rollout;
    VEC(ActiveEpisode *) answered;
    const Episode *fatal; /* whose error ends all rollouts, or NULL */
} Rollouts;

static void on_reply(void *user, const EnvReply *reply) {
    ActiveEpisode *active = user;
    size_t max_turns = (size_t)active->rollouts->rollout_loop->prompter->options->max_turns;
    active->is_over = !episode_add_reply(active->episode, reply, max_turns);
    if (reply->is_fatal) active->rollouts->fatal = active->episode;
    VEC_PUSH(&active->rollouts->answered, active);
}

/* The k-th baseline rollout for the k-th skill rollout. Any other is its own twin. */
static int find_twin(const Group *group, int rollout) {
    if (group->episodes[rollout].arm != ARM_SKILL) return rollout;
    int k = 0;
    for (int e = 0; e < rollout; e++) k += group->episodes[e].arm == ARM_SKILL;
    for (int e = 0; e < group->n_episodes; e++)
        if (group->episodes[e].arm == ARM_BASELINE && k-- == 0) return e;
    return rollout;
}

static uint64_t noise_key(const RolloutLoop *rollout_loop, const Group *group, int rollout) {
    return rng_derive(group->key,
                      (uint64_t)(rollout_loop->same_noise ? rollout_loop->trial : rollout));
}

static void start_episodes(Rollouts *rollouts) {
    const RolloutLoop *rollout_loop = rollouts->rollout_loop;
    size_t max_active = (size_t)rollout_loop->prompter->options->max_episodes;
    while (rollouts->n_active < max_active && rollouts->next_group < rollouts->groups->n) {
        const Group *group = &rollouts->groups->items[rollouts->next_group];
        int rollout = rollouts->next_rollout++;
        if (rollouts->next_rollout == group->n_episodes)
            rollouts->next_group++, rollouts->next_rollout = 0;

        int twin = rollout_loop->prompter->options->coupled ? find_twin(group, rollout) : rollout;
        ActiveEpisode *active = &rollouts->active_episodes[rollouts->n_started++];
        *active = (ActiveEpisode){.rollouts = rollouts,
                                  .episode = &group->episodes[rollout],
                                  .key = noise_key(rollout_loop, group, rollout),
                                  .memory_key = noise_key(rollout_loop, group, twin)};
        active->env_episode = rollout_loop->env->reset(rollout_loop->env, group->task_id,
                                                       group_seed(group), on_reply, active);
        rollouts->n_active++;
    }
}

static void end_episode(Rollouts *rollouts, ActiveEpisode *active) {
    rollouts->rollout_loop->env->release(rollouts->rollout_loop->env, active->env_episode);
    active->env_episode = NULL;
    rollouts->n_active--;
}

static bool recall_memories(const Rollouts *rollouts, Error *err) {
    AUTO_FREE VEC(Episode *) episodes = {0};
    for (size_t i = 0; i < rollouts->answered.n; i++) {
        const ActiveEpisode *active = rollouts->answered.items[i];
        if (!active->is_over && active->episode->arm == ARM_SKILL)
            VEC_PUSH(&episodes, active->episode);
    }
    Memory *memory = rollouts->rollout_loop->memory;
    double start = clock_seconds();
    bool ok = episodes.n == 0 || memory->recall(memory, episodes.items, episodes.n, err);
    *rollouts->rollout_loop->recall_s += clock_seconds() - start;
    return ok;
}

/* Ends an episode whose newest prompt cannot be rendered. Unless the memory or the start is to
 * blame, the last action is. */
static void fail_unrendered(ActiveEpisode *active, const Error *cause) {
    Episode *episode = active->episode;
    size_t index = episode->turns.n - 1;
    Turn *turn = &episode->turns.items[index];
    bool fits_alone =
        turn->memory && prompt_render(active->rollouts->rollout_loop->prompter, &turn->prompt,
                                      &turn->n_dropped, episode, index, false, &(Error){""});
    AUTO_FREE char *message = text_format(
        "%s%s", cause->message,
        fits_alone ? "; it fits without what was retrieved, so raise that, or lower "
                     "skills.top_k for skills and tips.top_k or tips.max_tokens for tips"
                   : "");
    episode->forfeit = index > 0 && !fits_alone;
    episode->last_observation = alloc_string(turn->observation);
    episode_abandon_turn(episode, message);
    active->is_over = true;
}

static bool request_response(ActiveEpisode *active, Error *err) {
    const RolloutLoop *rollout_loop = active->rollouts->rollout_loop;
    Episode *episode = active->episode;
    size_t index = episode->turns.n - 1;
    Turn *turn = &episode->turns.items[index];
    Error cause;
    if (!prompt_render(rollout_loop->prompter, &turn->prompt, &turn->n_dropped, episode, index,
                       true, &cause)) {
        fail_unrendered(active, &cause);
        return true;
    }
    Request request = response_request(rollout_loop->prompter, turn);
    request.params.temperature = rollout_loop->temperature;
    request.params.key = rng_derive(turn->memory ? active->memory_key : active->key, index);
    request.user = active;
    return scheduler_submit(rollout_loop->scheduler, &request, err);
}

static bool serve_answered(Rollouts *rollouts, Error *err) {
    if (rollouts->fatal)
        return error_set(err, "on %s: %s", rollouts->fatal->task_id, rollouts->fatal->error);
    if (!recall_memories(rollouts, err)) return false;
    for (size_t i = 0; i < rollouts->answered.n; i++) {
        ActiveEpisode *active = rollouts->answered.items[i];
        if (!active->is_over && !request_response(active, err)) return false;
        if (active->is_over) end_episode(rollouts, active);
    }
    rollouts->answered.n = 0;
    return true;
}

static bool sample_and_act(const RolloutLoop *rollout_loop, Error *err) {
    RequestOutputs outputs;
    if (!scheduler_step(rollout_loop->scheduler, &outputs, err) ||
        !request_outputs_check(&outputs, err))
        return false;
    for (size_t i = 0; i < outputs.n; i++) {
        if (!outputs.items[i].finish_reason) continue;
        ActiveEpisode *active = outputs.items[i].user;
        Turn *turn = &VEC_LAST(&active->episode->turns);
        turn->response = response_to_text(&turn->sampled, rollout_loop->prompter->vocabulary);
        response_extract_action(rollout_loop->prompter, turn);
        const char *admissible = response_find_admissible(rollout_loop->prompter, turn);
        turn->inadmissible = turn->actions.n && !admissible;
        rollout_loop->env->step(rollout_loop->env, active->env_episode,
                                admissible ? admissible : turn->action);
    }
    return true;
}

bool rollout_loop_run(const RolloutLoop *rollout_loop, Groups *groups, Error *err) {
    size_t n_episodes = 0;
    for (size_t g = 0; g < groups->n; g++) n_episodes += (size_t)groups->items[g].n_episodes;
    Rollouts rollouts = {.rollout_loop = rollout_loop,
                         .groups = groups,
                         .active_episodes = NEW_ARRAY(ActiveEpisode, n_episodes)};

    bool ok = true;
    for (start_episodes(&rollouts); ok && rollouts.n_active; start_episodes(&rollouts)) {
        status_show(rollout_loop->activity, rollouts.n_started - rollouts.n_active, n_episodes);
        bool has_work = rollouts.answered.n || scheduler_is_busy(rollout_loop->scheduler);
        uv_run(rollout_loop->loop, has_work ? UV_RUN_NOWAIT : UV_RUN_ONCE);
        ok = serve_answered(&rollouts, err) &&
             (!scheduler_is_busy(rollout_loop->scheduler) || sample_and_act(rollout_loop, err));
    }
    status_clear();
    scheduler_drop_requests(rollout_loop->scheduler);
    for (size_t i = 0; i < rollouts.n_started; i++)
        if (rollouts.active_episodes[i].env_episode)
            end_episode(&rollouts, &rollouts.active_episodes[i]);
    VEC_FREE(&rollouts.answered);
    free(rollouts.active_episodes);
    return ok;
}

static bool add_calls(Trajectory *trajectory, Episode *episode, const Prompter *prompter,
                      bool without_memory, Error *err) {
    for (size_t t = 0; t < episode->turns.n; t++) {
        Turn *turn = &episode->turns.items[t];
        bool off_policy = without_memory && turn->memory && !trajectory->failed;
        if (off_policy &&
            !prompt_render(prompter, &turn->bare_prompt, &(int){0}, episode, t, false, err))
            return false;
        VEC_PUSH(&trajectory->calls,
                 (ModelCall){.prompt = off_policy ? &turn->bare_prompt : &turn->prompt,
                             .response = &turn->sampled,
                             .state = turn->observation,
                             .reward = turn->reward,
                             .invalid = !turn->valid,
                             .off_policy = off_policy});
    }
    return true;
}

bool rollout_make_trajectories(TrajectoryGroups *out, Groups *groups, const Prompter *prompter,
                               bool without_memory, Error *err) {
    for (const Group *group = groups->items; group < groups->items + groups->n; group++) {
        VEC_PUSH(out, (TrajectoryGroup){.key = group->key});
        TrajectoryGroup *made = &VEC_LAST(out);
        for (int e = 0; e < group->n_episodes; e++) {
            Episode *episode = &group->episodes[e];
            VEC_PUSH(&made->trajectories, (Trajectory){.reward = episode->reward,
                                                       .intrinsic = episode->intrinsic,
                                                       .success = episode_outcome(episode, group),
                                                       .skill_arm = episode->arm == ARM_SKILL,
                                                       .failed = !episode_counts(episode),
                                                       .forfeit = episode->forfeit});
            if (!add_calls(&VEC_LAST(&made->trajectories), episode, prompter, without_memory, err))
                return false;
        }
    }
    return true;
}

void rollout_record_advantages(Groups *groups, const TrajectoryGroups *scored) {
    for (size_t g = 0; g < groups->n; g++) {
        Group *group = &groups->items[g];
        group->paired = scored->items[g].paired;
        group->credit = scored->items[g].credit;
        for (int e = 0; e < group->n_episodes; e++) {
            const Trajectory *trajectory = &scored->items[g].trajectories.items[e];
            Episode *episode = &group->episodes[e];
            episode->credit = trajectory->credit;
            episode->intrinsic = trajectory->intrinsic;
            for (size_t t = 0; t < episode->turns.n; t++)
                episode->turns.items[t].advantage = trajectory->calls.items[t].advantage;
        }
    }
}

static void on_sync_reply(void *user, const EnvReply *reply) {
    SyncEpisode *sync = user;
    sync->is_waiting = false;
    sync->goes_on = episode_add_reply(sync->episode, reply, sync->max_turns);
}

static bool await_turn(SyncEpisode *sync) {
    while (sync->is_waiting) uv_run(sync->loop, UV_RUN_ONCE);
    return sync->goes_on;
}

bool sync_episode_reset(SyncEpisode *sync, const Group *group) {
    sync->episode = group->episodes;
    sync->is_waiting = true;
    sync->env_episode =
        sync->env->reset(sync->env, group->task_id, group_seed(group), on_sync_reply, sync);
    return await_turn(sync);
}

bool sync_episode_step(SyncEpisode *sync) {
    sync->is_waiting = true;
    sync->env->step(sync->env, sync->env_episode, VEC_LAST(&sync->episode->turns).action);
    return await_turn(sync);
}

void sync_episode_release(SyncEpisode *sync) { sync->env->release(sync->env, sync->env_episode); }
