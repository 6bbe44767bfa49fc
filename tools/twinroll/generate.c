/* generate.c: `twinroll generate`. */
#include "engine/base/rng.h"
#include "engine/inference/scheduler.h"
#include "tools/twinroll/shared/job.h"

static bool open_job(Job *job, const Args *args, Error *err) {
    Settings *settings = &job->settings;

    settings->engine.eval.temperature = 0;
    if (!job_open(job, args, err) || !job_tokenize(job, err)) return false;
    for (size_t i = 0; i < job->lines.n; i++)
        if (job->lines.items[i].ids.n == 0)
            return error_set(err, "stdin, line %zu: there is no token to continue from",
                             job->lines.items[i].number);
    return job_load(job, (EngineUse){.samples = true}, settings->engine.rollout.max_response_tokens,
                    err);
}

static bool generate_lines(const Job *job, Scheduler *scheduler, Error *err) {
    const Settings *settings = &job->settings;
    Response *responses = NEW_ARRAY(Response, job->lines.n);
    scheduler_begin(scheduler, job->engine->policy.adapter,
                    (float)settings->engine.eval.temperature);
    bool ok = true;
    for (size_t i = 0; ok && i < job->lines.n; i++) {
        const Ids *prompt = &job->lines.items[i].ids;
        int room = job->engine->policy.decoder->n_positions - (int)prompt->n;
        Request request = {
            .prompt = prompt,
            .rules = {.max_tokens = MIN(room, settings->engine.rollout.max_response_tokens)},
            .key = rng_derive((uint64_t)settings->engine.seed, i),
            .response = &responses[i]};
        ok = scheduler_submit(scheduler, &request, err);
    }
    ok = ok && scheduler_finish(scheduler, err);
    for (size_t i = 0; i < job->lines.n; i++) {
        char *text = response_to_text(&responses[i], &job->engine->policy.vocabulary);
        ok = ok && job_print("text", cJSON_CreateString(text), NULL, NULL, err);
        free(text);
        response_free(&responses[i]);
    }
    free(responses);
    return ok;
}

static int command_generate(const Args *args) {
    Job job;
    job_init(&job);
    Error err;
    int status = STATUS_DONE;
    if (!open_job(&job, args, &err))
        status = command_fail(STATUS_BAD_INPUT, &err);
    else if (!generate_lines(&job, job.engine->scheduler, &err))
        status = command_fail(STATUS_FAILED, &err);
    job_close(&job);
    return status;
}

static const Option OPTIONS[] = {
    JOB_MODEL_OPTION,
    JOB_ADAPTER_OPTION,
    JOB_DEVICE_OPTION,
    JOB_CHAT_OPTIONS,
    {"--max-tokens N", "The longest answer (512)", "rollout.max_response_tokens"},
    {"--temperature T", "Of sampling (0: greedy)", "eval.temperature"},
    {"--seed N", "Of the random draws (0)", "seed"},
    {0},
};

const Command COMMAND_GENERATE = {
    .name = "generate",
    .arguments = "--model M [OPTION...]",
    .summary = "Reads JSON Lines of {\"text\"} or {\"messages\"}, and writes {\"text\"}.",
    .options = OPTIONS,
    .example = "--model HuggingFaceTB/SmolLM2-135M-Instruct --max-tokens 20 <chats.jsonl",
    .run = command_generate,
};
