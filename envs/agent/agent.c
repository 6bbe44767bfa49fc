/* agent.c: env.name=agent. The user's own agent plays each episode against an OpenAI-compatible
 * endpoint, with a key of its own. Each choice that it asks for is a turn. */
#include <inttypes.h>
#include <sys/queue.h>

#include "engine/base/secret.h"
#include "engine/serve/endpoint.h"
#include "envs/agent/jobs.h"
#include "envs/agent/requests.h"
#include "envs/agent/rows.h"

#define AGENT_MODEL "policy" /* the name that it lists; a request may name any */

struct EnvEpisode {
    Job job;
    EnvCallback *callback;
    void *user;
    char *key;
    const char *row;               /* until its first turn */
    VEC(Completion *) completions; /* in the order that they came; the first is being answered */
    int n_answered;                /* choices of that one */
    bool is_with_model;            /* a turn has begun, and awaits its response */
    struct {
        bool is_due;
        EnvReply reply;
        char *error;
        cJSON *info;
    } ending; /* that came meanwhile */
    LIST_ENTRY(EnvEpisode) link;
};

typedef struct {
    Env env;
    Rows rows;
    Endpoint *endpoint;
    JobRunner *runner;
    LIST_HEAD(, EnvEpisode) episodes;
} Agents;

static EnvEpisode *find_episode(const Agents *agents, const char *key) {
    EnvEpisode *episode = LIST_FIRST(&agents->episodes);
    while (episode && !(job_is_running(&episode->job) && secret_equal(key, episode->key)))
        episode = LIST_NEXT(episode, link);
    return episode;
}

static bool accepts(void *user, const char *key) { return find_episode(user, key) != NULL; }

static void begin_turn(EnvEpisode *episode) {
    const char *row = episode->row;
    episode->row = NULL;
    episode->is_with_model = episode->job.has_acted = true;
    request_begin_turn(&completion_request(episode->completions.items[0])->asked, row,
                       episode->callback, episode->user);
}

static void on_completion(void *user, const char *key, Completion *completion) {
    EnvEpisode *episode = find_episode(user, key);
    VEC_PUSH(&episode->completions, completion);
    if (episode->is_with_model) return;
    job_set_waiting(&episode->job, true);
    begin_turn(episode);
}

/* An agent may end without waiting for a reply. The engine asks nothing until it has given that. */
static void on_ending(void *user, const EnvReply *reply) {
    EnvEpisode *episode = user;
    if (!episode->is_with_model) {
        episode->callback(episode->user, reply);
        return;
    }
    episode->ending.is_due = true;
    episode->ending.reply = *reply;
    episode->ending.reply.observation = "";
    episode->ending.reply.error = episode->ending.error =
        reply->error ? alloc_string(reply->error) : NULL;
    episode->ending.reply.info = episode->ending.info = cJSON_Duplicate(reply->info, true);
}

static bool respond(Env *env, EnvEpisode *episode, const AgentReply *reply) {
    (void)env;
    Completion **completions = episode->completions.items;
    bool is_heard = !episode->ending.is_due && !completion_is_abandoned(completions[0]);
    completion_add(completions[0], episode->n_answered++,
                   &(ChoicePiece){.text = reply->text,
                                  .n_tokens = reply->n_ids,
                                  .may_think = reply->may_think,
                                  .is_last = true,
                                  .is_cut_off = reply->is_cut_off});
    if (episode->n_answered == completion_request(completions[0])->n_choices) {
        completion_finish(completions[0], reply->n_prompt_ids);
        episode->n_answered = 0;
        episode->completions.n--;
        for (size_t i = 0; i < episode->completions.n; i++) completions[i] = completions[i + 1];
    }
    episode->is_with_model = false;
    if (episode->ending.is_due)
        episode->callback(episode->user, &episode->ending.reply);
    else if (episode->completions.n)
        begin_turn(episode);
    else
        job_set_waiting(&episode->job, false);
    return is_heard;
}

static char *create_key(void) {
    uint64_t bits[2] = {0};
    uv_random(NULL, NULL, bits, sizeof bits, 0, NULL);
    return text_format("twinroll-%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
}

static EnvEpisode *reset(Env *env, const char *task_id, uint32_t seed, EnvCallback *callback,
                         void *user) {
    Agents *agents = (Agents *)env;
    Error err;
    EnvEpisode *episode = NEW(EnvEpisode);
    *episode = (EnvEpisode){.job = {.callback = on_ending, .user = episode},
                            .callback = callback,
                            .user = user,
                            .key = create_key(),
                            .row = rows_find(&agents->rows, task_id, &err)};
    LIST_INSERT_HEAD(&agents->episodes, episode, link);
    if (!episode->row) {
        callback(user, &(EnvReply){.error = err.message});
        return episode;
    }
    cJSON *arguments = cJSON_CreateObject();
    cJSON_AddStringToObject(arguments, "task", episode->row);
    cJSON_AddNumberToObject(arguments, "seed", seed);
    cJSON_AddStringToObject(arguments, "key", episode->key);
    job_start(&episode->job, agents->runner, arguments);
    return episode;
}

static void release(Env *env, EnvEpisode *episode) {
    (void)env;
    job_cancel(&episode->job);
    for (size_t i = 0; i < episode->completions.n; i++)
        completion_fail(episode->completions.items[i], HTTP_BAD_REQUEST, NULL,
                        "the episode is over");
    LIST_REMOVE(episode, link);
    VEC_FREE(&episode->completions);
    free(episode->key);
    free(episode->ending.error);
    cJSON_Delete(episode->ending.info);
    free(episode);
}

static bool list_tasks(Env *env, Strings *task_ids, Split split, Error *err) {
    return rows_list(&((Agents *)env)->rows, task_ids, split, err);
}

static const char *find_content(Env *env, const char *task_id) {
    return rows_find(&((Agents *)env)->rows, task_id, &(Error){""});
}

static void destroy(Env *env) {
    AUTO_FREE Agents *agents = (Agents *)env;
    job_runner_destroy(agents->runner);
    endpoint_stop(agents->endpoint);
    rows_free(&agents->rows);
}

bool agent_create(Env **out, const EnvOptions *options, const RunInfo *run, uv_loop_t *loop,
                  Error *err) {
    *out = NULL;
    if (!*options->class_name && !options->command.n)
        return error_set(err,
                         "env.name=agent needs env.command, such as [\"python3\", \"agent.py\"], "
                         "or env.class, a function as FILE.py:FUNCTION");
    Agents *agents = NEW(Agents);
    agents->env = (Env){.instructions = "",
                        .syntax = DEFAULT_ACTION_SYNTAX,
                        .list_tasks = list_tasks,
                        .task_content = find_content,
                        .reset = reset,
                        .step = request_answer_by_hand,
                        .respond = respond,
                        .release = release,
                        .destroy = destroy};
    agents->rows.options = options;
    EndpointOptions listening = {.host = "127.0.0.1",
                                 .model = AGENT_MODEL,
                                 .max_tokens = run->max_tokens,
                                 .accepts = accepts,
                                 .on_completion = on_completion,
                                 .user = agents};
    if (!endpoint_start(&agents->endpoint, loop, &listening, err) ||
        !job_runner_create(&agents->runner, options, run, endpoint_url(agents->endpoint), loop,
                           err)) {
        destroy(&agents->env);
        return false;
    }
    agents->env.sources = job_runner_sources(agents->runner);
    *out = &agents->env;
    return true;
}
