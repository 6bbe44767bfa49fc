/* tokenize.c: `twinroll tokenize`. */
#include "tools/twinroll/shared/job.h"

static int command_tokenize(const Args *args) {
    Job job;
    job_init(&job);
    Error err;
    int status = STATUS_DONE;
    if (!job_open(&job, args, &err) || !job_tokenize(&job, &err))
        status = command_fail(STATUS_BAD_INPUT, &err);
    for (size_t i = 0; status == STATUS_DONE && i < job.lines.n; i++)
        if (!job_print("ids", json_from_ids(&job.lines.items[i].ids), NULL, NULL, &err))
            status = command_fail(STATUS_FAILED, &err);
    job_close(&job);
    return status;
}

static const Option OPTIONS[] = {
    JOB_MODEL_OPTION,
    JOB_CHAT_OPTIONS,
    {0},
};

const Command COMMAND_TOKENIZE = {
    .name = "tokenize",
    .arguments = "--model M [OPTION...]",
    .summary = "Reads JSON Lines of {\"text\"} or {\"messages\"}, and writes {\"ids\"}.",
    .options = OPTIONS,
    .example = "--model HuggingFaceTB/SmolLM2-135M-Instruct <texts.jsonl",
    .run = command_tokenize,
};
