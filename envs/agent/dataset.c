/* dataset.c: env.name=dataset. A row's prompt gets one reply, and a TRL reward function marks it.
 */
#include "engine/text/messages.h"
#include "envs/agent/jobs.h"
#include "envs/agent/requests.h"
#include "envs/agent/rows.h"

typedef struct {
    Env env;
    Rows rows;
    JobRunner *runner;
} Dataset;

struct EnvEpisode {
    Job job;
    const char *row;
    uint32_t seed;
};

/* As in TRL, text is continued as it is, and messages get the chat template. */
static bool read_prompt(AgentRequest *request, const cJSON *row, Error *err) {
    const cJSON *prompt = json_get(row, "prompt");
    *request = (AgentRequest){.is_raw = cJSON_IsString(prompt)};
    if (!prompt || !(request->is_raw ? *prompt->valuestring != '\0' : cJSON_IsArray(prompt)))
        return error_set(err, "a row needs a \"prompt\", as text or a list of messages");
    AUTO_JSON cJSON *chat = cJSON_CreateObject();
    cJSON *messages = request->is_raw ? cJSON_CreateArray() : cJSON_Duplicate(prompt, true);
    if (request->is_raw)
        cJSON_AddItemToArray(messages, message_create("user", prompt->valuestring));
    cJSON_AddItemToObject(chat, "messages", messages);
    if (!conversation_read(&request->conversation, chat, err)) return error_wrap(err, "\"prompt\"");
    return !conversation_ends_in_reply(&request->conversation) ||
           error_set(err, "\"prompt\" ends with the assistant's words: to have them continued, "
                          "give the whole prompt as text");
}

static bool check_row(const cJSON *row, Error *err) {
    AUTO(agent_request_free) AgentRequest request;
    return read_prompt(&request, row, err);
}

static bool list_tasks(Env *env, Strings *task_ids, Split split, Error *err) {
    return rows_list(&((Dataset *)env)->rows, task_ids, split, err);
}

static const char *find_content(Env *env, const char *task_id) {
    return rows_find(&((Dataset *)env)->rows, task_id, &(Error){""});
}

static EnvEpisode *reset(Env *env, const char *task_id, uint32_t seed, EnvCallback *callback,
                         void *user) {
    Error err;
    EnvEpisode *episode = NEW(EnvEpisode);
    *episode = (EnvEpisode){.job = {.callback = callback, .user = user, .has_acted = true},
                            .row = rows_find(&((Dataset *)env)->rows, task_id, &err),
                            .seed = seed};
    AUTO_JSON cJSON *row = episode->row ? cJSON_Parse(episode->row) : NULL;
    AUTO(agent_request_free) AgentRequest request = {0};
    if (row && read_prompt(&request, row, &err))
        request_begin_turn(&request, episode->row, callback, user);
    else
        callback(user, &(EnvReply){.error = err.message});
    return episode;
}

static bool respond(Env *env, EnvEpisode *episode, const AgentReply *reply) {
    cJSON *arguments = cJSON_CreateObject();
    cJSON_AddStringToObject(arguments, "task", episode->row);
    cJSON_AddNumberToObject(arguments, "seed", episode->seed);
    cJSON_AddItemToObject(arguments, "columns", json_from_strings(&((Dataset *)env)->rows.columns));
    cJSON_AddStringToObject(arguments, "completion", reply->text);
    cJSON *ids = cJSON_AddArrayToObject(arguments, "completion_ids");
    for (size_t i = 0; i < reply->n_ids; i++)
        cJSON_AddItemToArray(ids, cJSON_CreateNumber(reply->ids[i]));
    job_start(&episode->job, ((Dataset *)env)->runner, arguments);
    return true;
}

static void release(Env *env, EnvEpisode *episode) {
    (void)env;
    job_cancel(&episode->job);
    free(episode);
}

static void destroy(Env *env) {
    AUTO_FREE Dataset *dataset = (Dataset *)env;
    job_runner_destroy(dataset->runner);
    rows_free(&dataset->rows);
}

bool dataset_create(Env **out, const EnvOptions *options, const RunInfo *run, uv_loop_t *loop,
                    Error *err) {
    *out = NULL;
    JobRunner *runner = NULL;
    if (!*options->class_name)
        return error_set(err,
                         "env.name=dataset needs env.class, a reward function as FILE.py:FUNCTION");
    if (!job_runner_create(&runner, options, run, NULL, loop, err)) return false;
    Dataset *dataset = NEW(Dataset);
    *dataset = (Dataset){.env = {.instructions = "",
                                 .syntax = DEFAULT_ACTION_SYNTAX,
                                 .sources = job_runner_sources(runner),
                                 .list_tasks = list_tasks,
                                 .task_content = find_content,
                                 .reset = reset,
                                 .step = request_answer_by_hand,
                                 .respond = respond,
                                 .release = release,
                                 .destroy = destroy},
                         .rows = {.options = options, .check = check_row},
                         .runner = runner};
    *out = &dataset->env;
    return true;
}
