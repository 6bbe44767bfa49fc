/* alfworld.c: ALFWorld's text games as an Env. */
#include <inttypes.h>

#include "envs/alfworld/expert.h"
#include "envs/alfworld/grammar.h"
#include "envs/alfworld/tasks.h"
#include "envs/workers/launch.h"

/* These three are also in alfworld_worker.py. */
#define INSTRUCTIONS                                                                               \
    "You carry out a household task in a text game, one command a turn. Go to a place to see "     \
    "what is there, and open it if it is closed. You can hold one object at a time."
#define TASK_MARKER "Your task is to: "
#define SUCCESS_REWARD 10.0

typedef struct {
    Env env;
    const EnvOptions *options;
    int max_turns;
    char *root;
    Game *newest; /* kept, since a group's rollouts start one after another */
    bool newest_is_held_out;
} Alfworld;

struct EnvEpisode {
    EnvCallback *callback;
    void *user;
    Game *game;
    GameState play;
    Expert *expert; /* never in a game for evaluation */
    Text expert_action;
};

static void reply_error(EnvEpisode *episode, const Error *err, bool is_fault) {
    AUTO_FREE char *message = text_repair(err->message, strlen(err->message));
    episode->callback(episode->user, &(EnvReply){.error = message, .is_fault = is_fault});
}

static void reply_turn(EnvEpisode *episode, EnvReply reply) {
    reply.actions = episode->play.commands.items;
    reply.n_actions = episode->play.commands.n;
    AUTO_FREE char *state_id = text_format("%" PRIx64, game_state_hash(&episode->play));
    reply.state_id = state_id;
    episode->callback(episode->user, &reply);
}

/* Takes the task sentence out of the first text. */
static bool reply_start(EnvEpisode *episode, const char *kind, Error *err) {
    char *room = alloc_string(episode->play.observation.items), *marker = NULL;
    for (char *at = room; (at = strstr(at, TASK_MARKER)); at++) marker = at;
    if (marker) {
        *marker = '\0';
        room[spaces_trimmed_length(room)] = '\0';
        char *task = marker + strlen(TASK_MARKER);
        task[spaces_trimmed_length(task)] = '\0';
        reply_turn(episode,
                   (EnvReply){.task = spaces_skip(task), .kind = kind, .observation = room});
    }
    bool ok = marker ||
              error_set(err, "%s: the first text has no \"" TASK_MARKER "\"", episode->game->path);
    free(room);
    return ok;
}

static bool start(Alfworld *alfworld, EnvEpisode *episode, const char *path, Error *err) {
    if (!alfworld->newest || !text_equal(alfworld->newest->path, path)) {
        game_release(alfworld->newest);
        if (!game_load(&alfworld->newest, path, err)) return false;
        alfworld->newest_is_held_out = tasks_is_held_out(alfworld->root, path);
    }
    episode->game = game_share(alfworld->newest);
    if (!game_state_start(&episode->play, episode->game, err)) return false;
    if (!alfworld->newest_is_held_out)
        episode->expert = expert_create(&episode->play, alfworld->max_turns);
    return true;
}

static EnvEpisode *alfworld_reset(Env *env, const char *task_id, uint32_t seed,
                                  EnvCallback *callback, void *user) {
    (void)seed; /* the games have no randomness */
    Alfworld *alfworld = (Alfworld *)env;
    EnvEpisode *episode = NEW(EnvEpisode);
    *episode = (EnvEpisode){.callback = callback, .user = user};
    Error err;
    AUTO_FREE char *path = NULL;
    if (!tasks_find_game(&path, alfworld->root, task_id, &err))
        reply_error(episode, &err, false);
    else if (!start(alfworld, episode, path, &err) ||
             !reply_start(episode, tasks_kind(task_id), &err))
        reply_error(episode, &err, true);
    return episode;
}

static void alfworld_step(Env *env, EnvEpisode *episode, const char *action) {
    (void)env;
    Error err;
    if (!game_state_step(&episode->play, action, &err)) {
        reply_error(episode, &err, true);
        return;
    }
    if (episode->expert) expert_observe(episode->expert);
    bool is_won = episode->play.is_won;
    reply_turn(episode, (EnvReply){.observation = episode->play.observation.items,
                                   .reward = is_won ? SUCCESS_REWARD : 0,
                                   .done = is_won,
                                   .success = is_won});
}

static const char *alfworld_expert(Env *env, EnvEpisode *episode) {
    (void)env;
    const char *command = episode->expert ? expert_act(episode->expert) : NULL;
    if (!command) return NULL;
    episode->expert_action.n = 0; /* a copy outlives the step that takes it */
    text_add(&episode->expert_action, command);
    return episode->expert_action.items;
}

static void alfworld_release(Env *env, EnvEpisode *episode) {
    (void)env;
    expert_destroy(episode->expert);
    VEC_FREE(&episode->expert_action);
    game_state_free(&episode->play);
    game_release(episode->game);
    free(episode);
}

static bool alfworld_list_tasks(Env *env, Strings *task_ids, Split split, Error *err) {
    const Alfworld *alfworld = (Alfworld *)env;
    return tasks_list(task_ids, alfworld->root, alfworld->options, split, err);
}

static void alfworld_destroy(Env *env) {
    AUTO_FREE Alfworld *alfworld = (Alfworld *)env;
    game_release(alfworld->newest);
    free(alfworld->root);
}

bool alfworld_create(Env **out, const EnvOptions *options, const RunInfo *run, uv_loop_t *loop,
                     Error *err) {
    (void)loop;
    *out = NULL;
    AUTO_FREE char *data = NULL;
    if (!tasks_find_data(&data, options, err)) return false;
    if (options->command.n > 0)
        return error_set(err, "env.command: alfworld runs no worker; alfworld-official does");
    Alfworld *alfworld = NEW(Alfworld);
    alfworld->options = options;
    alfworld->max_turns = run->max_turns;
    alfworld->root = tasks_root(data);
    alfworld->env = (Env){.instructions = INSTRUCTIONS,
                          .syntax = DEFAULT_ACTION_SYNTAX,
                          .list_tasks = alfworld_list_tasks,
                          .reset = alfworld_reset,
                          .step = alfworld_step,
                          .is_held_out = tasks_id_is_held_out,
                          .expert = alfworld_expert,
                          .release = alfworld_release,
                          .destroy = alfworld_destroy};
    *out = &alfworld->env;
    return true;
}

bool alfworld_official_create(Env **out, const EnvOptions *options, const RunInfo *run,
                              uv_loop_t *loop, Error *err) {
    *out = NULL;
    AUTO_FREE char *data = NULL;
    bool ok = tasks_find_data(&data, options, err) &&
              shipped_worker_start(out, options, run, "alfworld", data, loop, err);
    if (ok) (*out)->is_held_out = tasks_id_is_held_out;
    return ok;
}
