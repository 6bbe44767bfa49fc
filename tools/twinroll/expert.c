/* expert.c: `twinroll expert`. An environment's expert plays each training task, for `sft`. */
#include <stdio.h>

#include "engine/base/log.h"
#include "engine/base/rng.h"
#include "engine/rollout/sync_episode.h"
#include "engine/run/episode_log.h"
#include "tools/twinroll/shared/commands.h"
#include "tools/twinroll/shared/env_runner.h"

typedef struct {
    const Settings *settings;
    uv_loop_t *loop;
    Env *env;
    size_t n_won, n_turns;
} ExpertRun;

static void roll_out(ExpertRun *expert, const Group *group) {
    Episode *episode = group->episodes;
    SyncEpisode sync = {.loop = expert->loop,
                        .env = expert->env,
                        .max_turns = (size_t)expert->settings->engine.rollout.max_turns};
    for (bool goes_on = sync_episode_reset(&sync, group); goes_on;
         goes_on = sync_episode_step(&sync)) {
        Turn *turn = &VEC_LAST(&episode->turns);
        const char *action = expert->env->expert(expert->env, sync.env_episode);
        if (!action) {
            episode_abandon_turn(episode, "the expert found no action");
            break;
        }
        turn->response = alloc_string(action);
        turn->action = alloc_string(action);
        turn->valid = true;
    }
    sync_episode_release(&sync);
    if (episode->error) log_warning("%s: %s", group->task_id, episode->error);
    expert->n_won += episode->success;
    expert->n_turns += episode->turns.n;
}

static bool log_task(ExpertRun *expert, const char *task_id, size_t index, Error *err) {
    AUTO(groups_free) Groups groups = {0};
    Group *group =
        groups_add(&groups, task_id, rng_derive((uint64_t)expert->settings->engine.seed, index), 1);
    group->index = index;
    roll_out(expert, group);
    AUTO_FREE Text line = {0};
    episode_log_add(&line, &groups, NULL);
    fputs(line.items, stdout);
    return flush_stdout(err);
}

static int log_tasks(ExpertRun *expert, Error *err) {
    Env *env = expert->env;
    AUTO(strings_free) Strings tasks = {0};
    bool ok =
        (env->expert || error_set(err, "env.name=%s has no expert", expert->settings->env.name)) &&
        env->list_tasks(env, &tasks, SPLIT_TRAIN, err);
    int status = ok ? STATUS_DONE : STATUS_BAD_INPUT;
    for (size_t i = 0; status == STATUS_DONE && i < tasks.n; i++)
        if (!log_task(expert, tasks.items[i], i, err)) status = STATUS_FAILED;
    if (status == STATUS_DONE)
        log_info(
            "the expert won %zu of %zu tasks within %d turns (env.max_turns), in %.1f on average",
            expert->n_won, tasks.n, expert->settings->engine.rollout.max_turns,
            (double)expert->n_turns / (double)tasks.n);
    return status;
}

static int run(const Settings *settings, Error *err) {
    AUTO(env_runner_close) EnvRunner runner;
    return env_runner_open(&runner, &settings->env, settings_run_info(settings), err)
               ? log_tasks(
                     &(ExpertRun){.settings = settings, .loop = &runner.loop, .env = runner.env},
                     err)
               : STATUS_BAD_INPUT;
}

static int command_expert(const Args *args) {
    AUTO(settings_free) Settings settings;
    Error err;
    int status =
        args_read_settings(&settings, args, &err) ? run(&settings, &err) : STATUS_BAD_INPUT;
    return status == STATUS_DONE ? status : command_fail(status, &err);
}

const Command COMMAND_EXPERT = {
    .name = "expert",
    .arguments = "CONFIG [key=value...]",
    .summary = "Writes an expert's episodes on the training tasks to stdout, for sft.",
    .example = "configs/alfworld-warm-start.json env.data=DATA >expert.jsonl",
    .run = command_expert,
};
