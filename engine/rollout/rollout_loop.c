#include "engine/rollout/rollout_loop.h"

#include "engine/base/log.h"
#include "engine/base/rng.h"
#include "engine/rollout/prompt.h"

/* It waits for its start, for the environment, then in `answered`, then for its response. */
typedef struct {
    struct Rollouts *rollouts;
    size_t group;
    Episode *episode;
    EnvEpisode *env_episode;  /* NULL before and after */
    uint64_t key, memory_key; /* of the noise on turns without the memory, and with it */
    bool is_over;
} ActiveEpisode;

typedef struct Rollouts {
    const RolloutLoop *rollout_loop;
    const Groups *groups;
    VEC(ActiveEpisode *) queue; /* owns one for each episode, in the order that they start */
    size_t n_started, n_active;
    size_t *n_unfinished; /* of each group */
    VEC(ActiveEpisode *) answered;
    const Episode *fatal; /* whose error ends all rollouts, or NULL */
} Rollouts;

/* Whether a twin, with the newest reply, is where its parent was. */
static bool follows_parent(const Episode *twin, bool goes_on) {
    return goes_on &&
           VEC_LAST(&twin->turns).seen == twin->fork.parent->turns.items[twin->turns.n - 1].seen;
}

/* A twin that goes round in a circle seldom leaves it. But where turns cost something, it must not
 * beat its parent by stopping early. */
static bool is_hopeless(const Episode *twin) {
    return twin->reward == 0 && twin->fork.parent->reward == 0 && episode_has_circled(twin);
}

static void on_reply(void *user, const EnvReply *reply) {
    ActiveEpisode *active = user;
    Episode *episode = active->episode;
    size_t max_turns = (size_t)active->rollouts->rollout_loop->prompter->options->max_turns;
    bool is_replay = episode->fork.parent && episode->turns.n <= episode->fork.turn;
    bool goes_on = episode_add_reply(episode, reply, max_turns);
    episode->fork.dropped = is_replay && !follows_parent(episode, goes_on);
    episode->fork.differs = episode->fork.dropped && !episode->error;
    if (episode->fork.dropped && goes_on) episode_abandon_turn(episode, "the replay differs");
    bool stops = goes_on && episode->fork.parent && !is_replay && is_hopeless(episode);
    if (stops) episode_stop(episode);
    active->is_over = !goes_on || stops || episode->fork.dropped;
    if (reply->is_fatal) active->rollouts->fatal = episode;
    VEC_PUSH(&active->rollouts->answered, active);
}

static int count_earlier_in_arm(const Group *group, int rollout) {
    int k = 0;
    for (int e = 0; e < rollout; e++) k += group->episodes[e].arm == group->episodes[rollout].arm;
    return k;
}

/* The k-th baseline rollout for the k-th skill rollout. Any other is coupled with itself. */
static int find_coupled(const Group *group, int rollout) {
    if (group->episodes[rollout].arm != ARM_SKILL) return rollout;
    int k = count_earlier_in_arm(group, rollout);
    for (int e = 0; e < group->n_episodes; e++)
        if (group->episodes[e].arm == ARM_BASELINE && k-- == 0) return e;
    return rollout;
}

static uint64_t noise_key(const RolloutLoop *rollout_loop, const Group *group, int rollout) {
    if (!rollout_loop->same_noise) return rng_derive(group->key, (uint64_t)rollout);
    uint64_t sample = (uint64_t)count_earlier_in_arm(group, rollout);
    return rng_derive(group->key, sample << 32 | (uint64_t)rollout_loop->trial);
}

/* Queues the group's episodes and twins from the `first` on. */
static void enqueue(Rollouts *rollouts, size_t g, size_t first) {
    const RolloutLoop *rollout_loop = rollouts->rollout_loop;
    const Group *group = &rollouts->groups->items[g];
    for (int e = (int)first; e < (int)group_count_played(group); e++) {
        bool is_coupled = rollout_loop->prompter->options->coupled && e < group->n_episodes;
        ActiveEpisode *active = NEW(ActiveEpisode);
        *active = (ActiveEpisode){
            .rollouts = rollouts,
            .group = g,
            .episode = group_played(group, (size_t)e),
            .key = noise_key(rollout_loop, group, e),
            .memory_key = noise_key(rollout_loop, group, is_coupled ? find_coupled(group, e) : e)};
        VEC_PUSH(&rollouts->queue, active);
        rollouts->n_unfinished[g]++;
    }
}

static void start_episodes(Rollouts *rollouts) {
    Env *env = rollouts->rollout_loop->env;
    size_t max_active = (size_t)rollouts->rollout_loop->prompter->options->max_episodes;
    if (env->max_episodes) max_active = MIN(max_active, (size_t)env->max_episodes);
    while (rollouts->n_active < max_active && rollouts->n_started < rollouts->queue.n) {
        ActiveEpisode *active = rollouts->queue.items[rollouts->n_started++];
        const Group *group = &rollouts->groups->items[active->group];
        active->env_episode = env->reset(env, group->task_id, group_seed(group), on_reply, active);
        rollouts->n_active++;
    }
}

static void end_episode(Rollouts *rollouts, ActiveEpisode *active) {
    rollouts->rollout_loop->env->release(rollouts->rollout_loop->env, active->env_episode);
    active->env_episode = NULL;
    rollouts->n_active--;
}

/* A group's twins start as soon as its episodes have ended, whatever the other groups are at. */
static bool finish_episode(Rollouts *rollouts, ActiveEpisode *active, Error *err) {
    const RolloutLoop *rollout_loop = rollouts->rollout_loop;
    end_episode(rollouts, active);
    if (--rollouts->n_unfinished[active->group] || !rollout_loop->forks) return true;
    Group *group = &rollouts->groups->items[active->group];
    size_t n_played = group_count_played(group);
    double start = clock_seconds();
    bool ok = rollout_loop->memory->fork(rollout_loop->memory, group, err);
    *rollout_loop->recall_s += clock_seconds() - start;
    enqueue(rollouts, active->group, n_played);
    return ok;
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
    const char *remedy = episode->fork.parent
                             ? "; it fits without what steers the twin, so raise that"
                             : "; it fits without what was retrieved, so raise that, or lower "
                               "skills.top_k for skills and tips.top_k or tips.max_tokens for tips";
    AUTO_FREE char *message = text_format("%s%s", cause->message, fits_alone ? remedy : "");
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
    Fork *fork = &episode->fork;
    if (!prompt_can_steer(rollout_loop->prompter)) strings_free(&fork->options);
    const Strings *options = index == fork->turn && fork->options.n ? &fork->options : NULL;
    if (fork->parent) turn->memory = prompt_steer(rollout_loop->prompter, fork->memory, options);
    Error cause;
    if (!prompt_render(rollout_loop->prompter, &turn->prompt, &turn->n_dropped, episode, index,
                       true, &cause)) {
        fail_unrendered(active, &cause);
        return true;
    }
    Request request = response_request(rollout_loop->prompter, turn);
    if (options) request.rules.options = options;
    request.params.temperature = rollout_loop->temperature;
    request.params.records_teacher = fork->memory != NULL;
    request.params.key = rng_derive(turn->memory ? active->memory_key : active->key, index);
    request.user = active;
    return scheduler_submit(rollout_loop->scheduler, &request, err);
}

static void act(const ActiveEpisode *active) {
    const RolloutLoop *rollout_loop = active->rollouts->rollout_loop;
    Turn *turn = &VEC_LAST(&active->episode->turns);
    turn->admissible = response_find_admissible(rollout_loop->prompter, turn);
    if (!turn->request) {
        rollout_loop->env->step(rollout_loop->env, active->env_episode, turn_played(turn));
        return;
    }
    AgentReply reply = {.text = turn->action,
                        .may_think = chat_may_think(rollout_loop->prompter->vocabulary->chat),
                        .is_cut_off = turn->sampled.cut_off,
                        .ids = turn->sampled.ids.items,
                        .n_ids = turn->sampled.ids.n,
                        .n_prompt_ids = turn->prompt.n};
    /* The next turn may begin within the call, and move this one. */
    size_t index = active->episode->turns.n - 1;
    bool is_heard = rollout_loop->env->respond(rollout_loop->env, active->env_episode, &reply);
    active->episode->turns.items[index].unheard = !is_heard;
}

/* The model has no part in it. */
static void replay_turn(const ActiveEpisode *active) {
    Episode *twin = active->episode;
    Turn *turn = &VEC_LAST(&twin->turns);
    const Turn *parents = &twin->fork.parent->turns.items[twin->turns.n - 1];
    turn->response = alloc_string(parents->response);
    turn->action = alloc_string(parents->action);
    turn->valid = parents->valid;
    act(active);
}

/* A replay may be answered at once, and then joins `answered` while that is served. */
static bool serve_answered(Rollouts *rollouts, Error *err) {
    if (!recall_memories(rollouts, err)) return false;
    for (size_t i = 0; i < rollouts->answered.n; i++) {
        if (rollouts->fatal)
            return error_set(err, "on %s: %s", rollouts->fatal->task_id, rollouts->fatal->error);
        ActiveEpisode *active = rollouts->answered.items[i];
        if (!active->is_over && active->episode->turns.n <= active->episode->fork.turn) {
            replay_turn(active);
            continue;
        }
        if (!active->is_over && !request_response(active, err)) return false;
        if (active->is_over && !finish_episode(rollouts, active, err)) return false;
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
        act(active);
    }
    return true;
}

bool rollout_loop_run(const RolloutLoop *rollout_loop, Groups *groups, Error *err) {
    Rollouts rollouts = {.rollout_loop = rollout_loop,
                         .groups = groups,
                         .n_unfinished = NEW_ARRAY(size_t, groups->n)};
    for (size_t g = 0; g < groups->n; g++) enqueue(&rollouts, g, 0);

    bool ok = true;
    for (start_episodes(&rollouts); ok && rollouts.n_active; start_episodes(&rollouts)) {
        status_show(rollout_loop->activity, rollouts.n_started - rollouts.n_active,
                    rollouts.queue.n);
        bool has_work = rollouts.answered.n || scheduler_is_busy(rollout_loop->scheduler);
        uv_run(rollout_loop->loop, has_work ? UV_RUN_NOWAIT : UV_RUN_ONCE);
        ok = serve_answered(&rollouts, err) &&
             (!scheduler_is_busy(rollout_loop->scheduler) || sample_and_act(rollout_loop, err));
    }
    status_clear();
    scheduler_drop_requests(rollout_loop->scheduler);
    for (size_t i = 0; i < rollouts.queue.n; i++) {
        if (rollouts.queue.items[i]->env_episode) end_episode(&rollouts, rollouts.queue.items[i]);
        free(rollouts.queue.items[i]);
    }
    VEC_FREE(&rollouts.queue);
    VEC_FREE(&rollouts.answered);
    free(rollouts.n_unfinished);
    return ok;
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
