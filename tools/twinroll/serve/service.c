#include "tools/twinroll/serve/service.h"

#include "engine/base/log.h"
#include "engine/base/rng.h"

enum { MAX_LOGPROBS = 500000 }; /* in one answer, of about 70 bytes each */
static const double CHECK_EVERY_S = 0.05;

typedef struct {
    struct Job *job;
    Response response;
    Text text;
    size_t n_sent_bytes;
} Generation;

/* A completion, and a generation for each of its choices. */
typedef struct Job {
    Completion *completion; /* NULL once it has ended */
    Ids prompt;
    Generation *generations;
    int n_generations, n_running;
} Job;

static void job_destroy(Job *job) {
    for (int i = 0; i < job->n_generations; i++) {
        response_free(&job->generations[i].response);
        VEC_FREE(&job->generations[i].text);
    }
    free(job->generations);
    VEC_FREE(&job->prompt);
    free(job);
}

static void fail_job(const Service *service, Job *job, int status, const char *code,
                     const char *cause) {
    if (!job->completion) return;
    for (int i = 0; i < job->n_generations; i++)
        scheduler_cancel(service->engine->scheduler, &job->generations[i]);
    completion_fail(job->completion, status, code, cause);
    job->completion = NULL;
}

void service_add(Service *service, Completion *completion) {
    Job *job = NEW(Job);
    job->completion = completion;
    VEC_PUSH(&service->jobs, job);
}

bool service_is_busy(const Service *service) { return service->jobs.n > 0; }

/* Submitting */

/* A request stands alone, so it retrieves as an episode's first turn does. */
static bool recall(char **text, Memory *memory, const AgentRequest *asked, Error *err) {
    AUTO(episode_free)
    Episode episode = {.task = alloc_string(agent_request_task(asked)), .arm = ARM_SKILL};
    VEC_PUSH(&episode.turns, (Turn){.observation = alloc_string(agent_request_observation(asked))});
    bool ok = memory->recall(memory, &(Episode *){&episode}, 1, err);
    *text = episode.turns.items->memory;
    episode.turns.items->memory = NULL;
    return ok;
}

static bool encode(const Service *service, Job *job, Error *err) {
    const CompletionRequest *request = completion_request(job->completion);
    const Vocabulary *vocabulary = &service->engine->policy.vocabulary;
    AUTO_FREE char *memory = NULL;
    if (request->unsupported)
        return error_set(err, "\"%s\" is not supported", request->unsupported);
    bool thinks = service->engine->options->policy.chat.thinking;
    if (thinks ? request->wants_no_thought : request->wants_thought)
        return error_set(err, "\"enable_thinking\" differs from the server's chat.thinking");
    return (!service->memory || recall(&memory, service->memory, &request->asked, err)) &&
           agent_request_encode(&request->asked, memory, vocabulary->chat, vocabulary->tokenizer,
                                &job->prompt, err);
}

static SamplingParams read_params(const Engine *engine, const Job *job) {
    const CompletionRequest *request = completion_request(job->completion);
    int wanted = request->asked.max_tokens ? request->asked.max_tokens
                                           : engine->options->rollout.max_response_tokens;
    return (SamplingParams){
        .temperature = (float)request->temperature,
        .top_p = (float)request->top_p,
        .top_k = request->top_p == 0 ? 1 : MAX(request->top_k, 0),
        .max_tokens = MIN(wanted, engine->policy.decoder->n_positions - (int)job->prompt.n),
        .stops = (const char *const *)request->asked.stops.items,
        .key =
            request->has_seed ? (uint64_t)request->seed : rng_derive(uv_hrtime(), (uintptr_t)job),
        .records_teacher = request->wants_logprobs && request->n_top_logprobs > 0};
}

static void submit(const Service *service, Job *job) {
    const Engine *engine = service->engine;
    const CompletionRequest *request = completion_request(job->completion);
    int n_positions = engine->policy.decoder->n_positions;
    Error err;
    if (!encode(service, job, &err)) {
        fail_job(service, job, HTTP_BAD_REQUEST, NULL, err.message);
        return;
    }
    if (job->prompt.n >= (size_t)n_positions) {
        error_write(
            &err, "the maximum context length is %d tokens (serve.context), and the prompt has %zu",
            n_positions, job->prompt.n);
        fail_job(service, job, HTTP_BAD_REQUEST, "context_length_exceeded", err.message);
        return;
    }
    SamplingParams params = read_params(engine, job);
    if (request->wants_logprobs &&
        (double)request->n_choices * params.max_tokens * (1 + request->n_top_logprobs) >
            MAX_LOGPROBS) {
        error_write(&err,
                    "it may need over %d log-probabilities: lower n, max_tokens or top_logprobs",
                    MAX_LOGPROBS);
        fail_job(service, job, HTTP_BAD_REQUEST, NULL, err.message);
        return;
    }
    AUTO_FREE char *begun = agent_request_begun(&request->asked, engine->policy.vocabulary.chat);
    job->generations = NEW_ARRAY(Generation, request->n_choices);
    while (job->n_generations < request->n_choices) {
        Generation *generation = &job->generations[job->n_generations];
        generation->job = job;
        text_add(&generation->text, begun);
        Request sampled = {&job->prompt,      params,    {0}, &generation->response,
                           &generation->text, generation};
        sampled.params.key = rng_derive(params.key, (uint64_t)job->n_generations++);
        if (!scheduler_submit(engine->scheduler, &sampled, &err)) {
            fail_job(service, job, HTTP_BAD_REQUEST, NULL, err.message);
            return;
        }
        job->n_running++;
    }
}

/* Answering */

static cJSON *add_token(cJSON *list, const Tokenizer *tokenizer, int32_t id, float logprob) {
    AUTO_FREE Text bytes = {0};
    tokenizer_decode(tokenizer, &bytes, &id, 1);
    AUTO_FREE char *text = text_repair(bytes.items, bytes.n);
    cJSON *token = json_add_object(list);
    cJSON_AddStringToObject(token, "token", text);
    cJSON_AddNumberToObject(token, "logprob", logprob);
    cJSON *numbers = cJSON_AddArrayToObject(token, "bytes");
    for (size_t i = 0; i < bytes.n; i++)
        cJSON_AddItemToArray(numbers, cJSON_CreateNumber((uint8_t)bytes.items[i]));
    return token;
}

static int compare_likelihood(const void *left, const void *right) {
    const TeacherToken *a = left, *b = right;
    return a->logprob == b->logprob ? COMPARE(a->id, b->id) : COMPARE(b->logprob, a->logprob);
}

/* Of the response's last `n_tokens`. The end of turn is no part of the content. */
static cJSON *list_logprobs(const Response *response, size_t n_tokens, size_t n_top,
                            const Vocabulary *vocabulary) {
    cJSON *list = cJSON_CreateArray();
    for (size_t i = response->ids.n - n_tokens; i < response->ids.n; i++) {
        if (vocabulary_is_stop(vocabulary, response->ids.items[i])) break;
        AUTO_JSON cJSON *tree = cJSON_CreateArray();
        cJSON *token = add_token(tree, vocabulary->tokenizer, response->ids.items[i],
                                 response->logprobs.items[i]);
        cJSON *top = cJSON_AddArrayToObject(token, "top_logprobs");
        size_t n_listed = 0;
        const TeacherToken *listed = response_teacher(response, i, &n_listed);
        TeacherToken sorted[TEACHER_TOP_K];
        for (size_t k = 0; k < n_listed; k++) sorted[k] = listed[k];
        qsort(sorted, n_listed, sizeof *sorted, compare_likelihood);
        for (size_t k = 0; k < MIN(n_top, n_listed); k++)
            add_token(top, vocabulary->tokenizer, sorted[k].id, sorted[k].logprob);
        AUTO_FREE char *printed = json_print(token, false); /* a twentieth of the size */
        cJSON_AddItemToArray(list, cJSON_CreateRaw(printed));
    }
    return list;
}

static void pass_on(const Service *service, const RequestOutput *output) {
    const Vocabulary *vocabulary = &service->engine->policy.vocabulary;
    Generation *generation = output->user;
    Job *job = generation->job;
    job->n_running -= output->finish_reason != FINISH_NONE;
    if (output->error) fail_job(service, job, HTTP_FAILED, NULL, output->error);
    if (!job->completion) return;

    const CompletionRequest *request = completion_request(job->completion);
    ChoicePiece piece = {.text = generation->text.items + generation->n_sent_bytes,
                         .n_tokens = output->n_new_tokens,
                         .may_think = chat_may_think(vocabulary->chat),
                         .is_last = output->finish_reason != FINISH_NONE,
                         .is_cut_off = output->finish_reason == FINISH_LENGTH};
    if (request->wants_logprobs)
        piece.logprobs = list_logprobs(&generation->response, piece.n_tokens,
                                       (size_t)request->n_top_logprobs, vocabulary);
    completion_add(job->completion, (int)(generation - job->generations), &piece);
    generation->n_sent_bytes = generation->text.n;
    if (job->n_running > 0) return;
    completion_finish(job->completion, job->prompt.n);
    job->completion = NULL;
}

static void cancel_abandoned(Service *service) {
    if (clock_seconds() < service->checked_at + CHECK_EVERY_S) return;
    service->checked_at = clock_seconds();
    for (Job **job = service->jobs.items; job < service->jobs.items + service->jobs.n; job++)
        if ((*job)->completion && completion_is_abandoned((*job)->completion))
            fail_job(service, *job, HTTP_BAD_REQUEST, NULL, "the client closed its end");
}

/* A cancelled generation is the scheduler's until it has been reported. */
static void drop_ended_jobs(Service *service) {
    size_t n_kept = 0;
    for (Job **job = service->jobs.items; job < service->jobs.items + service->jobs.n; job++) {
        if ((*job)->completion || (*job)->n_running)
            service->jobs.items[n_kept++] = *job;
        else
            job_destroy(*job);
    }
    service->jobs.n = service->n_submitted = n_kept;
}

bool service_step(Service *service, Error *err) {
    while (service->n_submitted < service->jobs.n)
        submit(service, service->jobs.items[service->n_submitted++]);
    cancel_abandoned(service);
    RequestOutputs outputs = {0};
    Scheduler *scheduler = service->engine->scheduler;
    if (scheduler_is_busy(scheduler) && !scheduler_step(scheduler, &outputs, err)) return false;
    for (size_t i = 0; i < outputs.n; i++) pass_on(service, &outputs.items[i]);
    drop_ended_jobs(service);
    return true;
}

void service_close(Service *service, const char *cause) {
    scheduler_drop_requests(service->engine->scheduler);
    for (size_t i = 0; i < service->jobs.n; i++) {
        fail_job(service, service->jobs.items[i], HTTP_UNAVAILABLE, NULL, cause);
        job_destroy(service->jobs.items[i]);
    }
    VEC_FREE(&service->jobs);
}
