/* ALFWorld's game files, and the replies of workers. */
#include <math.h>

#include "engine/base/rng.h"
#include "envs/envs.h"
#include "envs/workers/worker.h"
#include "tests/fuzz/sandbox.h"
#include "tests/fuzz/target.h"

enum { MAX_TURNS = 12 };

#define TASK "train/trial"

typedef struct {
    Strings actions;
    bool is_over, has_failed;
    Error *err;
} Client;

static void check_reply(const EnvReply *reply) {
    require_utf8(reply->observation);
    if (reply->task) require_utf8(reply->task);
    for (size_t i = 0; i < reply->n_actions; i++) require_utf8(reply->actions[i]);
}

static void on_reply(void *user, const EnvReply *reply) {
    Client *client = user;
    client->has_failed = reply->error;
    client->is_over = reply->error || reply->done;
    if (reply->error)
        error_write(client->err, "%s", reply->error);
    else
        check_reply(reply);
    strings_free(&client->actions);
    for (size_t i = 0; i < reply->n_actions; i++) strings_add(&client->actions, reply->actions[i]);
}

/* The three texts are parts of their own, so that they are mutated as text. */
static void write_game(const Input *input) {
    static const char *const KEYS[] = {"pddl_domain", "pddl_problem", "grammar"};
    cJSON *game = cJSON_CreateObject();
    for (size_t i = 0; i < COUNT_OF(KEYS); i++)
        cJSON_AddStringToObject(game, KEYS[i], input_string(input, KEYS[i]));
    Text text = {0};
    json_add_line(&text, game);
    sandbox_write("alfworld/json_2.1.1/" TASK "/game.tw-pddl", &text);
    VEC_FREE(&text);
    cJSON_Delete(game);
}

/* Plays the input's commands, then the expert's, and where it has none, any that is admissible. */
static bool read_game(const Input *input, Error *err) {
    write_game(input);
    EnvOptions options = {
        .data = (char *)sandbox_path("alfworld"), .train_split = "", .val_split = ""};
    Env *env = NULL;
    REQUIRE_OK(alfworld_create(&env, &options, &(RunInfo){.max_turns = MAX_TURNS}, NULL, err), err);
    Strings commands = input_lines(input, "commands");
    Client client = {.err = err};
    Rng rng = {0};
    EnvEpisode *episode = env->reset(env, TASK, 0, on_reply, &client);
    for (size_t turn = 0; turn < MAX_TURNS && !client.is_over && client.actions.n; turn++) {
        const char *command = env->expert(env, episode);
        if (turn < commands.n) command = commands.items[turn];
        if (!command) command = client.actions.items[rng_below(&rng, client.actions.n)];
        env->step(env, episode, command);
    }
    env->release(env, episode);
    env->destroy(env);
    strings_free(&commands);
    strings_free(&client.actions);
    return !client.has_failed;
}

const FuzzTarget ALFWORLD_TARGET = {
    "alfworld", read_game, 1000,
    "and or not exists when = - object ?o ?r ?x () (or) (and) :action :effect holds istoggled "
    "isclean ishot #intro# {o} {o.id} [{ }] | & not_holds _bar_ _minus_ basin \"\"\" ; //"};

static bool read_reply(const cJSON *json, size_t index, Error *err) {
    enum { GREETING, TASKS, RESET };
    StringList list = {0};
    Env env = {0};
    EnvReply reply;
    bool ok = index == GREETING ? reply_read_greeting(&env, &list, json, err)
              : index == TASKS  ? reply_read_tasks(&list, json, err)
                                : reply_read_turn(&reply, &list, json, index == RESET, err);
    if (ok && index == GREETING) REQUIRE(*env.syntax.kinds->open && !VEC_LAST(&list));
    if (ok && index >= RESET) {
        check_reply(&reply);
        float reward = (float)reply.reward; /* as the advantages take it */
        REQUIRE(isfinite(reward * reward));
    }
    VEC_FREE(&list);
    return ok;
}

/* A line each: the greeting, the tasks, a reset, and steps. */
static bool read_worker(const Input *input, Error *err) {
    Strings lines = input_lines(input, "");
    bool ok = true;
    for (size_t i = 0; ok && i < lines.n; i++) {
        cJSON *json = NULL;
        ok = json_parse(&json, lines.items[i], strlen(lines.items[i]), err) &&
             read_reply(json, i, err);
        cJSON_Delete(json);
    }
    strings_free(&lines);
    return ok;
}

const FuzzTarget WORKER_TARGET = {"worker", read_worker, 2000,
                                  "stops action_open action_close kind score reward done actions"};
