/* embed.c: `twinroll embed`. */
#include "tools/twinroll/shared/job.h"

enum { CHUNK_TEXTS = 256 };

static bool open_embedder(Job *job, Error *err) {
    if (*job->settings.engine.policy.lora_init) return error_set(err, "embed takes no --adapter");
    for (size_t i = 0; i < job->lines.n; i++)
        if (!json_string(job->lines.items[i].json, "text", NULL))
            return error_set(err, "stdin, line %zu: expected an object with a \"text\" string",
                             job->lines.items[i].number);
    return job_load(job, (EngineUse){.embedder = job->settings.engine.policy.model}, 0, err);
}

static bool embed_lines(const Job *job, Embedder *embedder, Error *err) {
    size_t width = (size_t)embedder_width(embedder);
    float *vectors = NEW_ARRAY(float, CHUNK_TEXTS *width);
    bool ok = true;
    for (size_t first = 0; ok && first < job->lines.n; first += CHUNK_TEXTS) {
        const char *texts[CHUNK_TEXTS];
        size_t n_texts = MIN(job->lines.n - first, CHUNK_TEXTS);
        for (size_t i = 0; i < n_texts; i++)
            texts[i] = json_string(job->lines.items[first + i].json, "text", "");
        ok = embedder_run(embedder, vectors, texts, n_texts, NULL, err);
        for (size_t i = 0; ok && i < n_texts; i++)
            ok = job_print("embedding", cJSON_CreateFloatArray(vectors + i * width, (int)width),
                           NULL, NULL, err);
    }
    free(vectors);
    return ok;
}

static int command_embed(const Args *args) {
    Job job;
    job_init(&job);
    Error err;
    int status = STATUS_DONE;
    if (!job_open(&job, args, &err) || !open_embedder(&job, &err))
        status = command_fail(STATUS_BAD_INPUT, &err);
    else if (!embed_lines(&job, job.engine->embedder, &err))
        status = command_fail(STATUS_FAILED, &err);
    job_close(&job);
    return status;
}

static const Option OPTIONS[] = {
    JOB_MODEL_OPTION,
    JOB_DEVICE_OPTION,
    {0},
};

const Command COMMAND_EMBED = {
    .name = "embed",
    .arguments = "--model M [--device D]",
    .summary = "Reads JSON Lines of {\"text\"}, and writes {\"embedding\"}.",
    .options = OPTIONS,
    .example = "--model sentence-transformers/all-MiniLM-L6-v2 <texts.jsonl",
    .run = command_embed,
};
