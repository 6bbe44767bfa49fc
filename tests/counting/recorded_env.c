#include "tests/counting/recorded_env.h"

#include "engine/base/rng.h"

struct EnvEpisode {
    int n_turns, n_played;
    Rng rng;
    EnvCallback *callback;
    void *user;
};

static char *draw_letters(Rng *rng, size_t n) {
    char *letters = NEW_ARRAY(char, n + 1);
    for (size_t i = 0; i < n; i++) letters[i] = (char)('a' + rng_below(rng, 26));
    return letters;
}

static void reply(const RecordedEnv *self, EnvEpisode *episode, const char *task) {
    AUTO_FREE char *observation = draw_letters(&episode->rng, self->observation_bytes);
    bool is_won = episode->n_played == episode->n_turns && episode->n_turns < self->longest;
    episode->callback(episode->user, &(EnvReply){.task = task,
                                                 .observation = observation,
                                                 .reward = is_won,
                                                 .success = is_won,
                                                 .done = episode->n_played == episode->n_turns});
}

static EnvEpisode *reset(Env *env, const char *task_id, uint32_t seed, EnvCallback *callback,
                         void *user) {
    RecordedEnv *self = (RecordedEnv *)env;
    const cJSON *group = cJSON_GetArrayItem(
        self->groups, (int)(strtol(task_id, NULL, 10) % cJSON_GetArraySize(self->groups)));
    int rollout = (int)(self->n_resets++ % (size_t)cJSON_GetArraySize(group));
    EnvEpisode *episode = NEW(EnvEpisode);
    *episode = (EnvEpisode){.n_turns = cJSON_GetArrayItem(group, rollout)->valueint,
                            .rng = {.key = rng_derive(seed, (uint64_t)rollout)},
                            .callback = callback,
                            .user = user};
    AUTO_FREE char *task = draw_letters(&(Rng){.key = seed}, self->task_bytes);
    reply(self, episode, task);
    return episode;
}

static void step(Env *env, EnvEpisode *episode, const char *action) {
    (void)action;
    episode->n_played++;
    reply((RecordedEnv *)env, episode, NULL);
}

static void release(Env *env, EnvEpisode *episode) {
    (void)env;
    free(episode);
}

bool recorded_env_init(RecordedEnv *self, const cJSON *groups, int group_size, Error *err) {
    *self =
        (RecordedEnv){.env = {.instructions = "", .reset = reset, .step = step, .release = release},
                      .groups = groups,
                      .task_bytes = 1,
                      .observation_bytes = 1};
    bool ok = cJSON_IsArray(groups) && groups->child;
    for (const cJSON *group = ok ? groups->child : NULL; ok && group; group = group->next) {
        ok = cJSON_IsArray(group) && cJSON_GetArraySize(group) == group_size;
        for (const cJSON *turns = group->child; ok && turns; turns = turns->next) {
            ok = json_is_integer(turns, 1, 10000);
            self->longest = MAX(self->longest, turns->valueint);
        }
    }
    return ok ||
           error_set(err,
                     "the lengths must be a list of groups, each a list of %d numbers of turns",
                     group_size);
}
