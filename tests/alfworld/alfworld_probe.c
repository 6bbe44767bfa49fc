/* alfworld_probe [key=value...]: answers each JSON line of stdin with one, from the native
 * ALFWorld.
 *
 *     {"split": "train" or "validation"}   {"tasks"} or {"error"}
 *     {"task", "wander", "seed"}           {"instructions", "kind", "turns", "won"} or {"error"}
 *
 * An episode makes `wander` random admissible moves, and then follows the expert while it has
 * advice. A turn is {"observation", "action"}. */
#include <stdio.h>

#include "engine/base/rng.h"
#include "envs/envs.h"
#include "tools/twinroll/shared/settings.h"

typedef struct {
    cJSON *answer, *turns, *turn;
    Rng rng;
    char *random_action;
    bool is_over, is_won;
} ProbedEpisode;

static void on_reply(void *user, const EnvReply *reply) {
    ProbedEpisode *episode = user;
    episode->is_over = reply->error || reply->done;
    episode->is_won = reply->success;
    if (reply->error) {
        cJSON_AddStringToObject(episode->answer, "error", reply->error);
        return;
    }
    if (reply->kind) cJSON_AddStringToObject(episode->answer, "kind", reply->kind);
    episode->turn = cJSON_CreateObject();
    cJSON_AddItemToArray(episode->turns, episode->turn);
    cJSON_AddStringToObject(episode->turn, "observation", reply->observation);
    /* Most commands are "go to", so those are drawn again. */
    const char *action = "";
    for (int draw = 0; reply->n_actions && draw < 8; draw++)
        if (!*action || text_starts_with(action, "go to"))
            action = reply->actions[rng_below(&episode->rng, reply->n_actions)];
    free(episode->random_action);
    episode->random_action = alloc_string(action);
}

static void play(cJSON *answer, Env *env, const cJSON *request, int max_turns) {
    ProbedEpisode episode = {.answer = answer,
                             .turns = cJSON_AddArrayToObject(answer, "turns"),
                             .rng.key = (uint64_t)json_number(request, "seed", 0)};
    EnvEpisode *handle = env->reset(env, json_string(request, "task", ""), 0, on_reply, &episode);
    for (int turn = 0; turn < max_turns && !episode.is_over; turn++) {
        bool wanders = turn < json_number(request, "wander", 0);
        const char *action = wanders ? episode.random_action : env->expert(env, handle);
        if (!action) break;
        env->step(env, handle,
                  cJSON_AddStringToObject(episode.turn, "action", action)->valuestring);
    }
    env->release(env, handle);
    free(episode.random_action);
    cJSON_AddStringToObject(answer, "instructions", env->instructions);
    cJSON_AddBoolToObject(answer, "won", episode.is_won);
}

static void list(cJSON *answer, Env *env, const char *split) {
    Strings ids = {0};
    Error err;
    if (env->list_tasks(env, &ids, text_equal(split, "train") ? SPLIT_TRAIN : SPLIT_VALIDATION,
                        &err))
        cJSON_AddItemToObject(answer, "tasks", json_from_strings(&ids));
    else
        cJSON_AddStringToObject(answer, "error", err.message);
    strings_free(&ids);
}

static void serve(Env *env, int max_turns) {
    char line[8192];
    while (fgets(line, sizeof line, stdin)) {
        cJSON *request = cJSON_Parse(line), *answer = cJSON_CreateObject();
        const char *split = json_string(request, "split", NULL);
        if (split)
            list(answer, env, split);
        else
            play(answer, env, request, max_turns);
        char *text = json_print(answer, false);
        puts(text);
        free(text);
        cJSON_Delete(answer);
        cJSON_Delete(request);
    }
}

int main(int argc, char **argv) {
    Settings settings;
    settings_init(&settings);
    Error err;
    Env *env = NULL;
    bool ok = true;
    for (int i = 1; ok && i < argc; i++) ok = settings_override(&settings, argv[i], &err);
    RunInfo run = settings_run_info(&settings);
    ok = ok && alfworld_create(&env, &settings.env, &run, NULL, &err);
    if (ok) {
        serve(env, run.max_turns);
        env->destroy(env);
    } else {
        fprintf(stderr, "%s\n", err.message);
    }
    settings_free(&settings);
    return ok ? 0 : 2;
}
