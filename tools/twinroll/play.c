/* play.c: plays one task from stdin, with no model, or lists the tasks. */
#include <stdio.h>

#include "engine/base/log.h"
#include "engine/rollout/stats.h"
#include "tools/twinroll/shared/commands.h"
#include "tools/twinroll/shared/env_runner.h"

enum { N_EXAMPLE_TASKS = 3, MAX_ACTION_BYTES = 1 << 20 };
enum { RECORD_SEPARATOR = 0x1E }; /* before a JSON text, as in RFC 7464 */

typedef struct {
    bool as_json, lists_tasks;
    bool is_waiting, is_over;
    Groups groups; /* of this one episode */
    int status;    /* unless it is STATUS_DONE, `error` says why */
    Error error;
} Play;

static bool print_json(const EnvReply *reply, const Episode *episode, Error *err) {
    AUTO_JSON cJSON *json = cJSON_CreateObject();
    if (reply->task) cJSON_AddStringToObject(json, "task", reply->task);
    if (reply->kind) cJSON_AddStringToObject(json, "kind", reply->kind);
    if (reply->instructions) cJSON_AddStringToObject(json, "instructions", reply->instructions);
    cJSON_AddStringToObject(json, "observation", reply->observation);
    cJSON *actions = cJSON_AddArrayToObject(json, "actions");
    for (size_t i = 0; i < reply->n_actions; i++)
        cJSON_AddItemToArray(actions, cJSON_CreateString(reply->actions[i]));
    cJSON_AddNumberToObject(json, "reward", reply->reward);
    cJSON_AddBoolToObject(json, "done", reply->done);
    cJSON_AddItemToObject(json, "success",
                          reply->done && episode->success_unknown
                              ? cJSON_CreateNull()
                              : cJSON_CreateBool(episode->success));
    if (reply->invalid) cJSON_AddFalseToObject(json, "valid");
    if (reply->has_score) cJSON_AddNumberToObject(json, "score", reply->score);
    return print_json_line(json, err);
}

static bool print_readable(const EnvReply *reply, const Episode *episode, Error *err) {
    if (reply->task) printf("Task: %s\n\n", reply->task);
    printf("%s\n", reply->observation);
    if (reply->reward != 0) printf("Reward: %g\n", reply->reward);
    if (reply->has_score && (reply->reward != 0 || reply->done))
        printf("Score: %g\n", reply->score);
    if (reply->done)
        puts(episode->success_unknown ? "It is over, and the environment does not say who won."
             : episode->success       ? "You won."
                                      : "You lost.");
    for (size_t i = 0; !reply->done && i < reply->n_actions; i++)
        printf("%s%s%s", i ? " | " : "Actions: ", reply->actions[i],
               i + 1 == reply->n_actions ? "\n" : "");
    putchar('\n');
    return flush_stdout(err);
}

static void end_with(Play *play, int status) {
    play->is_over = true;
    play->status = status;
}

static void on_reply(void *user, const EnvReply *reply) {
    Play *play = user;
    play->is_waiting = false;
    Episode *episode = play->groups.items->episodes;
    if (!episode_add_reply(episode, reply, SIZE_MAX))
        success_resolve(NULL, &play->groups, &(SuccessSignals){0});
    if (reply->error) {
        error_write(&play->error, "%s", reply->error);
        end_with(play, reply->is_fault ? STATUS_FAILED : STATUS_BAD_INPUT);
    } else if (!(play->as_json ? print_json : print_readable)(reply, episode, &play->error)) {
        end_with(play, STATUS_FAILED);
    } else if (reply->done) {
        end_with(play, STATUS_DONE);
    }
}

/* NULL, and the end of the play, unless the bytes are a JSON string. */
static char *decode_action(Play *play, const char *bytes, size_t n_bytes) {
    AUTO_JSON cJSON *json = NULL;
    bool ok = json_parse(&json, bytes, n_bytes, &play->error) && cJSON_IsString(json);
    char *action = ok ? alloc_string(json->valuestring) : NULL;
    if (!ok) {
        error_write(&play->error, "a line that starts with U+001E must go on with a JSON string");
        end_with(play, STATUS_BAD_INPUT);
    }
    return action;
}

/* The next line of stdin, for the caller to free. If there is none, it ends the play. */
static char *read_action(Play *play) {
    AUTO_FREE Text line = {0};
    text_add(&line, "");
    int byte = 0;
    while (line.n <= MAX_ACTION_BYTES && (byte = getchar()) != EOF && byte != '\n')
        VEC_PUSH(&line, (char)byte);

    char *action = NULL;
    if (line.n > MAX_ACTION_BYTES) {
        error_write(&play->error, "an action is above the limit of %d bytes", MAX_ACTION_BYTES);
        end_with(play, STATUS_BAD_INPUT);
    } else if (byte == EOF && line.n == 0) {
        end_with(play, STATUS_DONE);
    } else {
        size_t start = text_byte_order_mark(line.items, line.n);
        size_t end = line.n - (line.n && VEC_LAST(&line) == '\r');
        action = line.items[start] == RECORD_SEPARATOR
                     ? decode_action(play, line.items + start + 1, end - start - 1)
                     : text_repair(line.items + start, end - start);
    }
    return action;
}

static void play_task(Play *play, Env *env, uv_loop_t *loop, const char *task_id,
                      const Settings *settings) {
    play->is_waiting = true;
    groups_add(&play->groups, task_id, 0, 1);
    EnvEpisode *episode = env->reset(env, task_id, (uint32_t)settings->engine.seed, on_reply, play);
    for (int n_turns = 0;; n_turns++) {
        while (play->is_waiting) uv_run(loop, UV_RUN_ONCE);
        if (play->is_over) break;
        if (n_turns == settings->engine.rollout.max_turns) {
            log_info("Out of turns: env.max_turns is %d.", n_turns);
            break;
        }
        char *action = read_action(play);
        if (!action) break;
        play->is_waiting = true;
        env->step(env, episode, action);
        free(action);
    }
    env->release(env, episode);
    groups_free(&play->groups);
}

static void ask_for_a_task(Play *play, Env *env) {
    end_with(play, STATUS_BAD_INPUT);
    AUTO(strings_free) Strings ids = {0};
    if (env->list_tasks(env, &ids, SPLIT_VALIDATION, &play->error)) {
        AUTO_FREE Text examples = {0};
        size_t n_examples = MIN(ids.n, N_EXAMPLE_TASKS);
        for (size_t i = 0; i < n_examples; i++)
            text_addf(&examples, "\n  %s", ids.items[i * ids.n / n_examples]);
        error_write(&play->error, "play needs --task ID, such as:%s", examples.items);
    } else {
        error_prepend(&play->error, "play needs --task ID, and cannot list any");
    }
}

static bool print_tasks(Env *env, Split split, Error *err) {
    AUTO(strings_free) Strings ids = {0};
    bool ok = env->list_tasks(env, &ids, split, err);
    for (size_t i = 0; ok && i < ids.n; i++)
        printf("%s\t%s\n", split == SPLIT_TRAIN ? "train" : "validation", ids.items[i]);
    return ok;
}

static void list_tasks(Play *play, Env *env) {
    if (!print_tasks(env, SPLIT_TRAIN, &play->error) ||
        !print_tasks(env, SPLIT_VALIDATION, &play->error))
        end_with(play, STATUS_BAD_INPUT);
    else if (!flush_stdout(&play->error))
        end_with(play, STATUS_FAILED);
}

static void run(Play *play, const Settings *settings, const char *task_id) {
    EnvRunner runner;
    if (!env_runner_open(&runner, &settings->env, settings_run_info(settings), &play->error))
        end_with(play, STATUS_BAD_INPUT);
    else if (play->lists_tasks)
        list_tasks(play, runner.env);
    else if (task_id)
        play_task(play, runner.env, &runner.loop, task_id, settings);
    else
        ask_for_a_task(play, runner.env);
    env_runner_close(&runner);
}

static int command_play(const Args *args) {
    Play play = {.as_json = args_option(args, "--json"),
                 .lists_tasks = args_option(args, "--list")};
    AUTO(settings_free) Settings settings;
    if (args_read_settings(&settings, args, &play.error))
        run(&play, &settings, args_option(args, "--task"));
    else
        end_with(&play, STATUS_BAD_INPUT);
    return play.status == STATUS_DONE ? STATUS_DONE : command_fail(play.status, &play.error);
}

static const Option OPTIONS[] = {
    {"--task ID", "The task to play", NULL},
    {"--list", "Lists the tasks instead", NULL},
    {"--json", "Prints {observation, actions, reward, done, success} at each turn", NULL},
    {0},
};

const Command COMMAND_PLAY = {
    .name = "play",
    .arguments = "CONFIG [key=value...] --task ID [--json]",
    .summary = "Plays a task from stdin, an action a line.",
    .options = OPTIONS,
    .example = "configs/quickstart.json --task train/hot-egg-shelf",
    .run = command_play,
};
