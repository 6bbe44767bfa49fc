#include "engine/rollout/rollout_loop.h"

#include "engine/base/log.h"
#include "engine/base/rng.h"
#include "engine/base/status.h"
#include "engine/rollout/response.h"

/* An episode in play. It waits for the environment, then in `answered`, then for the sampler. */
typedef struct {
    struct Table *table;
    Episode *episode;
    EnvEpisode *game;         /* NULL before and after */
    uint64_t key, memory_key; /* of the noise on turns without the memory, and with it */
    bool is_over;
} Player;

typedef struct Table {
    const Scheduler *scheduler;
    const Groups *groups;
    Player *players; /* one for each episode, in order */
    size_t n_started, n_playing;
    size_t next_group;
    int next_rollout;
    VEC(Player *) answered;
    const Episode *fatal; /* whose error ends the play, or NULL */
} Table;

static void on_reply(void *user, const EnvReply *reply) {
    Player *player = user;
    size_t max_turns = (size_t)player->table->scheduler->prompter->settings->env_max_turns;
    player->is_over = !episode_add_reply(player->episode, reply, max_turns);
    if (reply->is_fatal) player->table->fatal = player->episode;
    VEC_PUSH(&player->table->answered, player);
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

static uint64_t noise_key(const Scheduler *scheduler, const Group *group, int rollout) {
    return rng_derive(group->key, (uint64_t)(scheduler->same_noise ? scheduler->trial : rollout));
}

static void start_episodes(Table *table) {
    const Scheduler *scheduler = table->scheduler;
    size_t max_playing = (size_t)scheduler->prompter->settings->rollout_max_episodes;
    while (table->n_playing < max_playing && table->next_group < table->groups->n) {
        const Group *group = &table->groups->items[table->next_group];
        int rollout = table->next_rollout++;
        if (table->next_rollout == group->n_episodes) table->next_group++, table->next_rollout = 0;

        int twin =
            scheduler->prompter->settings->rollout_coupled ? find_twin(group, rollout) : rollout;
        Player *player = &table->players[table->n_started++];
        *player = (Player){.table = table,
                           .episode = &group->episodes[rollout],
                           .key = noise_key(scheduler, group, rollout),
                           .memory_key = noise_key(scheduler, group, twin)};
        player->game = scheduler->env->reset(scheduler->env, group->task_id, group_seed(group),
                                             on_reply, player);
        table->n_playing++;
    }
}

static void end_episode(Table *table, Player *player) {
    table->scheduler->env->release(table->scheduler->env, player->game);
    player->game = NULL;
    table->n_playing--;
}

static bool recall_memories(const Table *table, Error *err) {
    VEC(Episode *) episodes = {0};
    for (size_t i = 0; i < table->answered.n; i++) {
        const Player *player = table->answered.items[i];
        if (!player->is_over && player->episode->arm == ARM_SKILL)
            VEC_PUSH(&episodes, player->episode);
    }
    Memory *memory = table->scheduler->memory;
    double start = clock_seconds();
    bool ok = episodes.n == 0 || memory->recall(memory, episodes.items, episodes.n, err);
    *table->scheduler->recall_s += clock_seconds() - start;
    VEC_FREE(&episodes);
    return ok;
}

/* Ends an episode whose newest prompt cannot be rendered. Unless the memory or the start is to
 * blame, the last action is. */
static void give_up(Player *player, const Error *cause) {
    Episode *episode = player->episode;
    size_t index = episode->turns.n - 1;
    Turn *turn = &episode->turns.items[index];
    bool fits_alone =
        turn->memory && prompt_render(player->table->scheduler->prompter, &turn->prompt,
                                      &turn->n_dropped, episode, index, false, &(Error){""});
    char *message = text_format(
        "%s%s", cause->message,
        fits_alone ? "; it fits without what was retrieved, so raise that, or lower "
                     "skills.top_k for skills and tips.top_k or tips.max_tokens for tips"
                   : "");
    episode->forfeit = index > 0 && !fits_alone;
    episode->last_observation = alloc_string(turn->observation);
    episode_abandon_turn(episode, message);
    free(message);
    player->is_over = true;
}

static bool request_response(Player *player, Error *err) {
    const Scheduler *scheduler = player->table->scheduler;
    Episode *episode = player->episode;
    size_t index = episode->turns.n - 1;
    Turn *turn = &episode->turns.items[index];
    Error cause;
    if (!prompt_render(scheduler->prompter, &turn->prompt, &turn->n_dropped, episode, index, true,
                       &cause)) {
        give_up(player, &cause);
        return true;
    }
    Request request = {.prompt = &turn->prompt,
                       .rules = response_rules(scheduler->prompter, turn),
                       .key = rng_derive(turn->memory ? player->memory_key : player->key, index),
                       .response = &turn->sampled,
                       .user = player};
    return sampler_submit(scheduler->sampler, &request, err);
}

static bool serve_answered(Table *table, Error *err) {
    if (table->fatal)
        return error_set(err, "on %s: %s", table->fatal->task_id, table->fatal->error);
    if (!recall_memories(table, err)) return false;
    for (size_t i = 0; i < table->answered.n; i++) {
        Player *player = table->answered.items[i];
        if (!player->is_over && !request_response(player, err)) return false;
        if (player->is_over) end_episode(table, player);
    }
    table->answered.n = 0;
    return true;
}

static bool sample_and_act(const Scheduler *scheduler, Error *err) {
    Users done = {0};
    bool ok = sampler_step(scheduler->sampler, &done, err);
    for (size_t i = 0; ok && i < done.n; i++) {
        Player *player = done.items[i];
        Turn *turn = &VEC_LAST(&player->episode->turns);
        turn->response = response_to_text(&turn->sampled, scheduler->prompter->vocabulary);
        response_extract_action(scheduler->prompter, turn);
        const char *spelling = response_find_admissible(scheduler->prompter, turn);
        turn->inadmissible = turn->actions.n && !spelling;
        scheduler->env->step(scheduler->env, player->game, spelling ? spelling : turn->action);
    }
    VEC_FREE(&done);
    return ok;
}

bool scheduler_play(const Scheduler *scheduler, Groups *groups, Error *err) {
    size_t n_episodes = 0;
    for (size_t g = 0; g < groups->n; g++) n_episodes += (size_t)groups->items[g].n_episodes;
    Table table = {
        .scheduler = scheduler, .groups = groups, .players = NEW_ARRAY(Player, n_episodes)};

    bool ok = true;
    for (start_episodes(&table); ok && table.n_playing; start_episodes(&table)) {
        status_show(scheduler->activity, table.n_started - table.n_playing, n_episodes);
        bool has_work = table.answered.n || sampler_is_busy(scheduler->sampler);
        uv_run(scheduler->loop, has_work ? UV_RUN_NOWAIT : UV_RUN_ONCE);
        ok = serve_answered(&table, err) &&
             (!sampler_is_busy(scheduler->sampler) || sample_and_act(scheduler, err));
    }
    status_clear();
    for (size_t i = 0; i < table.n_started; i++)
        if (table.players[i].game) end_episode(&table, &table.players[i]);
    VEC_FREE(&table.answered);
    free(table.players);
    return ok;
}
