/* tokenize.c: `twinroll tokenize`. */
#include "tools/twinroll/commands/job.h"

int command_tokenize(int argc, char **argv) {
    Job job;
    job_init(&job);
    Error err;
    int status = STATUS_DONE;
    if (!job_open(&job, argc, argv, &err) || !job_tokenize(&job, &err))
        status = command_fail(STATUS_BAD_INPUT, &err);
    for (size_t i = 0; status == STATUS_DONE && i < job.lines.n; i++)
        if (!job_print("ids", json_from_ids(&job.lines.items[i].ids), NULL, NULL, &err))
            status = command_fail(STATUS_FAILED, &err);
    job_close(&job);
    return status;
}
