/* command.c: `twinroll bench`. */
#include "engine/base/log.h"
#include "engine/cluster/devices.h"
#include "tools/twinroll/bench/machine.h"
#include "tools/twinroll/bench/random_model.h"
#include "tools/twinroll/bench/report.h"
#include "tools/twinroll/shared/commands.h"
#include "tools/twinroll/shared/launch.h"

typedef struct {
    Settings settings;
    bool parts[N_PARTS];
    bool wants_json;
    const char *model_folder; /* to save random weights in, or NULL */
} Options;

static bool take_parts(Options *options, int *argc, char **argv, Error *err) {
    int n_before = *argc;
    for (Part part = 0; part < N_PARTS; part++)
        options->parts[part] = args_take_flag(argc, argv, bench_part_name(part));
    if (options->model_folder && (*argc < n_before || options->wants_json))
        return error_set(err, "--save-model times nothing, so it takes no part and no --json");
    for (Part part = 0; *argc == n_before && part < N_PARTS; part++) options->parts[part] = true;
    for (int i = 0; i < *argc; i++)
        if (argv[i][0] != '-' && !strchr(argv[i], '='))
            return error_set(
                err, "unknown part \"%s\"; there are kernels, prefill, decode, train and step",
                argv[i]);
    return true;
}

static bool read_options(Options *options, int argc, char **argv, Error *err) {
    Settings *settings = &options->settings;
    settings_init(settings);
    options->wants_json = args_take_flag(&argc, argv, "--json");
    /* Ranks meet through a file in run.dir, and nothing else is written there. */
    return settings_override(settings, "run.dir=.", err) &&
           args_take_value(&options->model_folder, &argc, argv, "--save-model", err) &&
           take_parts(options, &argc, argv, err) && args_override(settings, argc, argv, err) &&
           args_find_adapter(settings, err);
}

static int save_model(const Options *options) {
    BenchShape shape = options->settings.bench.shape;
    Error err;
    bool ok = (shape != SHAPE_AUTO || error_set(&err, "--save-model needs a bench.shape")) &&
              random_model_write(options->model_folder, BENCH_SHAPE_NAMES[shape], &err);
    return ok ? STATUS_DONE : command_fail(STATUS_BAD_INPUT, &err);
}

/* Only rank 0 prints, and only once a part has been timed. */
static bool print_report(const cJSON *report, const Launch *launch, bool as_json, Error *err) {
    if (cluster_rank(launch->cluster) != 0 || !report_has_part(report)) return true;
    if (as_json) return print_json_line(report, err);
    char *table = report_to_table(report);
    fputs(table, stdout);
    free(table);
    return flush_stdout(err);
}

static int run_part(cJSON *report, Part part, const Launch *launch, Device *device,
                    const Options *options) {
    log_info("timing %s", bench_part_name(part));
    Bench bench;
    Error err;
    int status = STATUS_DONE;
    if (!bench_open(&bench, part, device, launch->cluster, &options->settings, &err))
        status = STATUS_BAD_INPUT;
    else if (!report_add_part(report, &bench, &err))
        status = STATUS_FAILED;
    if (status != STATUS_DONE) {
        print_report(report, launch, options->wants_json, &(Error){""});
        status = launch_fail(launch, status, &err);
    }
    bench_close(&bench);
    return status;
}

static int run_parts(const Launch *launch, Device *device, const Options *options) {
    Ceilings ceilings;
    Error err;
    if (!machine_measure_ceilings(&ceilings, device, launch->cluster, &err))
        return launch_fail(launch, STATUS_FAILED, &err);
    cJSON *report = report_create(device, launch->cluster, ceilings);
    int status = STATUS_DONE;
    for (Part part = 0; status == STATUS_DONE && part < N_PARTS; part++)
        if (options->parts[part]) status = run_part(report, part, launch, device, options);
    if (status == STATUS_DONE && !print_report(report, launch, options->wants_json, &err))
        status = launch_fail(launch, STATUS_FAILED, &err);
    cJSON_Delete(report);
    return status;
}

static int launch_and_run(const Options *options) {
    Launch launch = {0};
    Device *device = NULL;
    Error err;
    int status = launch_open(&launch, &options->settings, false);
    if (status == STATUS_DONE)
        status = device_open(&device, launch.cluster, &options->settings.engine.device, &err)
                     ? run_parts(&launch, device, options)
                     : launch_fail(&launch, STATUS_BAD_INPUT, &err);
    if (device) device->close(device);
    return launch_close(&launch, status);
}

static int command_bench(int argc, char **argv) {
    Options options = {0};
    Error err;
    int status = !read_options(&options, argc, argv, &err) ? command_fail(STATUS_BAD_INPUT, &err)
                 : options.model_folder                    ? save_model(&options)
                                                           : launch_and_run(&options);
    settings_free(&options.settings);
    return status;
}

static const Option OPTIONS[] = {
    {"kernels", "The main kernels, one by one"},
    {"prefill", "A pass over prompts"},
    {"decode", "Passes that each add a token"},
    {"train", "Forward, backward and AdamW"},
    {"step", "A whole training step"},
    {"--json", "Prints one object in place of the table"},
    {"--save-model DIR", "Only writes random weights of bench.shape there"},
    {0},
};

const Command COMMAND_BENCH = {
    .name = "bench",
    .arguments = "[PART...] [key=value...] [--json] [--save-model DIR]",
    .summary = "Measures throughput, on a model or on random weights. With no PART, of all.",
    .options = OPTIONS,
    .example = "decode bench.batch=8",
    .run = command_bench,
};
