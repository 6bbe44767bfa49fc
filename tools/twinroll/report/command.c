/* command.c: `twinroll report`. */
#include "engine/base/files.h"
#include "tools/twinroll/report/gather.h"
#include "tools/twinroll/report/page.h"
#include "tools/twinroll/shared/commands.h"
#include "tools/twinroll/shared/output_file.h"

static bool read_arguments(const char **out, int *argc, char **argv, Error *err) {
    if (!args_take_value(out, argc, argv, "--out", err)) return false;
    for (int i = 0; i < *argc; i++)
        if (argv[i][0] == '-') return error_set(err, "unknown option %s; see --help", argv[i]);
    return *argc > 0 || error_set(err, "name a run's folder, such as runs/quickstart");
}

static int write_report(const char *path, int n_runs, char **run_dirs, cJSON *runs) {
    Error err;
    Redaction redaction = {.numbers = true};
    bool ok = true;
    for (int i = 0; ok && i < n_runs; i++) ok = gather_run(runs, run_dirs[i], &redaction, &err);
    redaction_free(&redaction);
    if (!ok) return command_fail(STATUS_BAD_INPUT, &err);
    if (!output_file_check(path, &(OutputKind){"--out", "a report", page_is_report}, &err))
        return command_fail(STATUS_BAD_INPUT, &err);
    if (!page_write(path, runs, &err)) return command_fail(STATUS_FAILED, &err);
    puts(path);
    return flush_stdout(&err) ? STATUS_DONE : command_fail(STATUS_FAILED, &err);
}

static int command_report(int argc, char **argv) {
    const char *out = NULL;
    Error err;
    if (!read_arguments(&out, &argc, argv, &err)) return command_fail(STATUS_BAD_INPUT, &err);
    char *path = out ? alloc_string(out) : path_join(argv[0], "report.html");
    cJSON *runs = cJSON_CreateArray();
    int status = write_report(path, argc, argv, runs);
    cJSON_Delete(runs);
    free(path);
    return status;
}

static const Option OPTIONS[] = {
    {"--out FILE", "Where to write the page; by default report.html in the first RUN"},
    {0},
};

const Command COMMAND_REPORT = {
    .name = "report",
    .arguments = "RUN... [--out FILE]",
    .summary = "Writes one HTML page that shows and compares runs.",
    .options = OPTIONS,
    .example = "runs/d2skill-seed* runs/grpo-seed* --out report.html",
    .run = command_report,
};
