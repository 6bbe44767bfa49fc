#include "engine/rollout/rollout_loop.h"

#include "engine/base/log.h"
#include "engine/base/rng.h"
#include "engine/rollout/replay.h"

/* A group in one run of the loop. */
typedef struct {
    Group *group;
    bool is_early;
    size_t n_unfinished;
} ActiveGroup;

/* It waits for its start, for the environment, then in `answered`, then for its response. The
 * queue owns it, or its episode while that is paused. */
typedef struct ActiveEpisode {
    struct Rollouts *rollouts; /* NULL while it is in no queue */
    ActiveGroup *group;
    Episode *episode;
    EnvEpisode *env_episode;  /* NULL before and after */
    uint64_t key, memory_key; /* of the noise on turns without the memory, and with it */
    size_t n_paused_turns;    /* that the episode had at its last pause, or 0 */
    bool is_retried;          /* since then */
    size_t place;             /* in Env.paused */
    bool is_over, has_broken_env;
} ActiveEpisode;

typedef VEC(ActiveEpisode *) ActiveEpisodes;

typedef struct Rollouts {
    const RolloutLoop *rollout_loop;
    ActiveEpisodes queue; /* in the order that they start */
    size_t n_started, n_active;
    size_t max_open; /* active and paused together */
    ActiveEpisodes answered;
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
    active->has_broken_env = reply->is_forfeit && !replay_is_pending(episode);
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

static void enqueue(Rollouts *rollouts, ActiveEpisode *active) {
    VEC_PUSH(&rollouts->queue, active);
    active->group->n_unfinished++;
}

static void unpause(Env *env, ActiveEpisode *active) {
    ActiveEpisode *last = env->paused.items[--env->paused.n];
    last->place = active->place;
    env->paused.items[last->place] = last;
    active->episode->carry.paused = NULL;
}

/* It has its environment already, so start_episodes passes over it. */
static void resume(Rollouts *rollouts, ActiveEpisode *active) {
    enqueue(rollouts, active);
    unpause(rollouts->rollout_loop->env, active);
    rollouts->n_active++;
    VEC_PUSH(&rollouts->answered, active);
}

/* Whether it has played all that it may in this step. A replay always runs to its end. */
static bool is_at_limit(const ActiveGroup *group, const Episode *episode) {
    return group->is_early && !replay_is_pending(episode) &&
           MAX(episode->turns.n, 1) > group->group->turn_limit;
}

/* Queues the group's episodes and twins from the `first` on. */
static void enqueue_group(Rollouts *rollouts, ActiveGroup *active_group, size_t first) {
    const RolloutLoop *rollout_loop = rollouts->rollout_loop;
    const Group *group = active_group->group;
    for (int e = (int)first; e < (int)group_count_played(group); e++) {
        Episode *episode = group_played(group, (size_t)e);
        if (episode->carry.has_ended || is_at_limit(active_group, episode)) continue;
        bool is_coupled = rollout_loop->prompter->options->coupled && e < group->n_episodes;
        ActiveEpisode *paused = episode->carry.paused,
                      *active = paused ? paused : NEW(ActiveEpisode);
        active->rollouts = rollouts;
        active->group = active_group;
        active->episode = episode;
        active->key = noise_key(rollout_loop, group, e);
        active->memory_key =
            noise_key(rollout_loop, group, is_coupled ? find_coupled(group, e) : e);
        (paused ? resume : enqueue)(rollouts, active);
    }
}

static void reset(ActiveEpisode *active) {
    Env *env = active->rollouts->rollout_loop->env;
    const Group *group = active->group->group;
    active->env_episode = env->reset(env, group->task_id, group_seed(group), on_reply, active);
}

static void start_episodes(Rollouts *rollouts) {
    const Env *env = rollouts->rollout_loop->env;
    while (rollouts->n_active + env->paused.n < rollouts->max_open &&
           (!env->max_starting || rollouts->n_active < env->max_starting) &&
           rollouts->n_started < rollouts->queue.n) {
        ActiveEpisode *active = rollouts->queue.items[rollouts->n_started++];
        if (active->n_paused_turns) continue;
        reset(active);
        rollouts->n_active++;
    }
}

static void release(Env *env, ActiveEpisode *active) {
    env->release(env, active->env_episode);
    active->env_episode = NULL;
}

/* A group's twins start as soon as its episodes have ended, whatever the other groups are at. */
static bool fork_if_finished(Rollouts *rollouts, ActiveGroup *group, Error *err) {
    const RolloutLoop *rollout_loop = rollouts->rollout_loop;
    if (group->n_unfinished || group->is_early || !rollout_loop->forks) return true;
    size_t n_played = group_count_played(group->group);
    double start = clock_seconds();
    bool ok = rollout_loop->memory->fork(rollout_loop->memory, group->group, err);
    *rollout_loop->recall_s += clock_seconds() - start;
    enqueue_group(rollouts, group, n_played);
    return ok;
}

/* An early episode that ends in an error is tried again, so that one outage costs one step. An
 * action that broke the environment would only do so again. */
static bool finish_episode(Rollouts *rollouts, ActiveEpisode *active, Error *err) {
    release(rollouts->rollout_loop->env, active);
    rollouts->n_active--;
    active->group->n_unfinished--;
    active->episode->carry.has_ended = true;
    if (active->group->is_early && active->episode->error && !active->has_broken_env)
        replay_rewind(rollouts->rollout_loop->prompter, active->episode);
    return fork_if_finished(rollouts, active->group, err);
}

/* Gives up the environment of a paused episode. */
static void evict(Env *env, ActiveEpisode *active) {
    unpause(env, active);
    release(env, active);
    if (!active->rollouts) free(active);
}

/* One step's share of the open episodes is always left free, for validation too. An environment
 * that turns out to be full gets all back, or its resets could wait for ever. */
static void make_room(const Rollouts *rollouts) {
    const Prompter *prompter = rollouts->rollout_loop->prompter;
    Env *env = rollouts->rollout_loop->env;
    size_t n_steps = (size_t)prompter->options->max_staleness;
    size_t max_paused = env->is_full ? 0 : rollouts->max_open * n_steps / (n_steps + 1);
    if (env->paused.n > max_paused && !env->has_warned_of_room) {
        bool is_envs = env->is_full || rollouts->max_open < (size_t)prompter->options->max_episodes;
        log_warning(
            "some carried episodes are replayed from their start, which is slower, since %s",
            is_envs ? "the environment has no room for them: lower rollout.tasks or "
                      "rollout.max_staleness"
                    : "too few may be open at once: raise rollout.max_episodes");
        env->has_warned_of_room = true;
    }
    while (env->paused.n > max_paused) {
        Episode *episode = VEC_LAST(&env->paused)->episode;
        evict(env, VEC_LAST(&env->paused));
        replay_rewind(prompter, episode);
    }
}

static void pause_episode(Rollouts *rollouts, ActiveEpisode *active) {
    Env *env = rollouts->rollout_loop->env;
    rollouts->n_active--;
    active->n_paused_turns = active->episode->turns.n;
    active->is_retried = false;
    active->place = env->paused.n;
    VEC_PUSH(&env->paused, active);
    active->episode->carry.paused = active;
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
static void follow_parent(const ActiveEpisode *active) {
    Episode *twin = active->episode;
    Turn *turn = &VEC_LAST(&twin->turns);
    const Turn *parents = &twin->fork.parent->turns.items[twin->turns.n - 1];
    turn->response = alloc_string(parents->response);
    turn->action = alloc_string(parents->action);
    turn->valid = parents->valid;
    act(active);
}

static void act_on_sampled(const ActiveEpisode *active) {
    const Prompter *prompter = active->rollouts->rollout_loop->prompter;
    Turn *turn = &VEC_LAST(&active->episode->turns);
    turn->response = response_to_text(&turn->sampled, prompter->vocabulary);
    response_extract_action(prompter, turn);
    act(active);
}

/* Takes over an answered episode that needs neither the memory nor the model. An error at the first
 * action after a pause may only mean that the environment did not outlast it, so that episode is
 * replayed on a new one. */
static bool serve_carried(Rollouts *rollouts, ActiveEpisode *active) {
    const RolloutLoop *rollout_loop = rollouts->rollout_loop;
    Episode *episode = active->episode;
    if (rollouts->fatal) return false;
    if (episode->error && active->n_paused_turns == episode->turns.n && episode->turns.n &&
        !active->is_retried) {
        release(rollout_loop->env, active);
        replay_rewind(rollout_loop->prompter, episode);
        active->is_retried = true;
        reset(active);
        return true;
    }
    if (active->is_over) return false;
    if (replay_is_pending(episode) && replay_turn(rollout_loop->prompter, episode)) {
        act_on_sampled(active);
        return true;
    }
    if (!is_at_limit(active->group, episode)) return false;
    pause_episode(rollouts, active);
    return true;
}

/* A replay may be answered at once, and then joins `answered` while that is served. */
static bool serve_answered(Rollouts *rollouts, Error *err) {
    size_t n_left = 0;
    for (size_t i = 0; i < rollouts->answered.n; i++) {
        ActiveEpisode *active = rollouts->answered.items[i];
        if (!serve_carried(rollouts, active)) rollouts->answered.items[n_left++] = active;
    }
    rollouts->answered.n = n_left;
    if (!recall_memories(rollouts, err)) return false;
    for (size_t i = 0; i < rollouts->answered.n; i++) {
        if (rollouts->fatal)
            return error_set(err, "on %s: %s", rollouts->fatal->task_id, rollouts->fatal->error);
        ActiveEpisode *active = rollouts->answered.items[i];
        if (!active->is_over && active->episode->turns.n <= active->episode->fork.turn) {
            follow_parent(active);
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
    for (size_t i = 0; i < outputs.n; i++)
        if (outputs.items[i].finish_reason) act_on_sampled(outputs.items[i].user);
    return true;
}

static bool play(Rollouts *rollouts, Error *err) {
    const RolloutLoop *rollout_loop = rollouts->rollout_loop;
    bool ok = true;
    for (start_episodes(rollouts); ok && rollouts->n_active; start_episodes(rollouts)) {
        status_show(rollout_loop->activity,
                    rollouts->n_started - MIN(rollouts->n_started, rollouts->n_active),
                    rollouts->queue.n);
        bool has_work = rollouts->answered.n || scheduler_is_busy(rollout_loop->scheduler);
        uv_run(rollout_loop->loop, has_work ? UV_RUN_NOWAIT : UV_RUN_ONCE);
        ok = serve_answered(rollouts, err) &&
             (!scheduler_is_busy(rollout_loop->scheduler) || sample_and_act(rollout_loop, err));
        make_room(rollouts);
    }
    status_clear();
    return ok;
}

bool rollout_loop_run(const RolloutLoop *rollout_loop, Groups *groups, Groups *early, Error *err) {
    Env *env = rollout_loop->env;
    int max_open = rollout_loop->prompter->options->max_episodes;
    Rollouts rollouts = {
        .rollout_loop = rollout_loop,
        .max_open = (size_t)(env->max_episodes ? MIN(max_open, env->max_episodes) : max_open)};
    env->is_full = false;
    size_t n_groups = groups->n + (early ? early->n : 0);
    AUTO_FREE ActiveGroup *active_groups = NEW_ARRAY(ActiveGroup, n_groups);
    bool ok = true;
    for (size_t g = 0; g < n_groups; g++) {
        bool is_early = g >= groups->n;
        active_groups[g] =
            (ActiveGroup){.group = is_early ? &early->items[g - groups->n] : &groups->items[g],
                          .is_early = is_early};
        enqueue_group(&rollouts, &active_groups[g], 0);
        ok = ok && fork_if_finished(&rollouts, &active_groups[g], err);
    }
    ok = ok && play(&rollouts, err);
    scheduler_drop_requests(rollout_loop->scheduler);
    for (size_t i = 0; i < rollouts.queue.n; i++) {
        ActiveEpisode *active = rollouts.queue.items[i];
        active->rollouts = NULL;
        if (active->episode->carry.paused) continue;
        if (active->env_episode) release(env, active);
        free(active);
    }
    VEC_FREE(&rollouts.queue);
    VEC_FREE(&rollouts.answered);
    return ok;
}

void rollout_loop_release(Env *env) {
    while (env->paused.n) evict(env, VEC_LAST(&env->paused));
    VEC_FREE(&env->paused);
}
