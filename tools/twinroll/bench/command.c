/* command.c: `twinroll bench`, and its report as JSON or as a table. */
#include "engine/base/log.h"
#include "engine/cluster/devices.h"
#include "tools/twinroll/bench/bench.h"
#include "tools/twinroll/bench/random_model.h"
#include "tools/twinroll/shared/commands.h"
#include "tools/twinroll/shared/launch.h"

static cJSON *report_create(const Device *device, const Cluster *cluster, Ceilings ceilings) {
    cJSON *report = cJSON_CreateObject();
    cJSON_AddStringToObject(report, "version", TWINROLL_VERSION);
    cJSON_AddStringToObject(report, "device", device->description);
    cJSON_AddNumberToObject(report, "ranks", cluster_size(cluster));
    cJSON_AddNumberToObject(report, "peak_flops_per_s", ceilings.flops_per_s);
    cJSON_AddNumberToObject(report, "peak_bytes_per_s", ceilings.bytes_per_s);
    return report;
}

static cJSON *add_timing(cJSON *parent, const char *name, const Timing *timing,
                         const cJSON *report) {
    const Cost *cost = &timing->cost;
    double seconds = timing->seconds;
    cJSON *row = cJSON_AddObjectToObject(parent, name);
    cJSON_AddNumberToObject(row, "tokens", cost->n_tokens);
    cJSON_AddNumberToObject(row, "flops", cost->flops);
    cJSON_AddNumberToObject(row, "bytes", cost->bytes);
    cJSON_AddNumberToObject(row, "seconds", seconds);
    cJSON_AddNumberToObject(row, "fastest_s", timing->fastest_s);
    cJSON_AddNumberToObject(row, "slowest_s", timing->slowest_s);
    cJSON_AddNumberToObject(row, "tokens_per_s", cost->n_tokens / seconds);
    cJSON_AddNumberToObject(row, "flops_share",
                            cost->flops / seconds / json_number(report, "peak_flops_per_s", 0));
    cJSON_AddNumberToObject(row, "bandwidth_share",
                            cost->bytes / seconds / json_number(report, "peak_bytes_per_s", 0));
    return row;
}

static cJSON *add_part(cJSON *report, const Bench *bench, const Timing *timing) {
    cJSON *row = add_timing(report, bench_part_name(bench->part), timing, report);
    cJSON_AddNumberToObject(row, "memory_bytes", (double)bench_peak_bytes(bench));
    cJSON *phases = cJSON_AddObjectToObject(row, "phases");
    double other_s = timing->seconds;
    for (Phase phase = PHASE_NONE + 1; phase < N_PHASES; phase++) {
        cJSON_AddNumberToObject(phases, phase_name(phase), timing->phases.seconds[phase]);
        other_s -= timing->phases.seconds[phase];
    }
    cJSON_AddNumberToObject(phases, "other", MAX(other_s, 0));
    return row;
}

static bool add_kernels(cJSON *report, const Bench *bench, Error *err) {
    AUTO_FREE KernelResults results = {0};
    bool ok = bench_kernels(bench, &results, err);
    cJSON *rows = cJSON_AddObjectToObject(report, bench_part_name(PART_KERNELS));
    for (size_t i = 0; i < results.n; i++) {
        const KernelResult *result = &results.items[i];
        cJSON_AddNumberToObject(add_timing(rows, result->name, &result->timing, report), "shared",
                                result->shared);
    }
    return ok;
}

static bool add_step(cJSON *report, const Bench *bench, Error *err) {
    StepResult result;
    if (!bench_step(bench, &result, err)) return false;
    const UpdateStats *updates = &result.updates;
    cJSON *row = add_part(report, bench, &result.timing);
    cJSON_AddNumberToObject(row, "sampled_tokens", (double)updates->n_targets);
    cJSON_AddNumberToObject(row, "sampler_tokens", (double)result.n_computed_tokens);
    cJSON_AddNumberToObject(row, "tree_tokens", (double)updates->n_nodes);
    cJSON_AddNumberToObject(row, "updates", updates->n_updates);
    cJSON_AddNumberToObject(row, "logprob_gap", updates->gap / (double)updates->n_gaps);
    return true;
}

static bool report_add_part(cJSON *report, const Bench *bench, Error *err) {
    static bool (*const RUN[N_PARTS])(const Bench *, Timing *, Error *) = {
        [PART_PREFILL] = bench_prefill, [PART_DECODE] = bench_decode, [PART_TRAIN] = bench_train};
    if (!json_get(report, "model")) {
        cJSON_AddStringToObject(report, "model",
                                *bench->options.policy.model
                                    ? bench->options.policy.model
                                    : BENCH_SHAPE_NAMES[bench->sizes.shape]);
        const Adapter *adapter = bench->engine->policy.adapter;
        cJSON_AddNumberToObject(report, "lora_rank", adapter ? adapter->rank : 0);
    }
    if (bench->part == PART_KERNELS) return add_kernels(report, bench, err);
    if (bench->part == PART_STEP) return add_step(report, bench, err);
    Timing timing;
    if (!RUN[bench->part](bench, &timing, err)) return false;
    add_part(report, bench, &timing);
    return true;
}

static bool report_has_part(const cJSON *report) {
    for (Part part = 0; part < N_PARTS; part++)
        if (json_get(report, bench_part_name(part))) return true;
    return false;
}

static double number(const cJSON *row, const char *key) { return json_number(row, key, 0); }

static void tabulate_row(Text *table, const cJSON *row) {
    double seconds = number(row, "seconds");
    text_addf(table, "%-24s %9.0f %10.4g %6.0f%% %11.1f %7.1f%% %9.1f%%", row->string,
              number(row, "tokens"), seconds,
              100 * (number(row, "slowest_s") - number(row, "fastest_s")) / seconds,
              number(row, "tokens_per_s"), 100 * number(row, "flops_share"),
              100 * number(row, "bandwidth_share"));
    if (json_get(row, "memory_bytes"))
        text_addf(table, " %7.2f", to_gib((size_t)number(row, "memory_bytes")));
    if (number(row, "shared") > 0) text_addf(table, "  %.0f%% shared", 100 * number(row, "shared"));
    text_add(table, "\n");
}

static void tabulate_phases(Text *table, const cJSON *row) {
    text_addf(table, "%s, seconds by phase:", row->string);
    const char *separator = "";
    for (const cJSON *phase = json_get(row, "phases")->child; phase; phase = phase->next) {
        if (phase->valuedouble == 0) continue;
        text_addf(table, "%s %s %.3f", separator, phase->string, phase->valuedouble);
        separator = ",";
    }
    text_add(table, "\n");
    if (!json_get(row, "updates")) return;
    text_addf(table,
              "%s, tokens: %.0f sampled, %.0f through the sampler, %.0f in the trees of %.0f "
              "updates; log-probability gap %.2g\n",
              row->string, number(row, "sampled_tokens"), number(row, "sampler_tokens"),
              number(row, "tree_tokens"), number(row, "updates"), number(row, "logprob_gap"));
}

static char *report_to_table(const cJSON *report) {
    Text table = {0};
    text_add(&table, json_string(report, "model", ""));
    if (number(report, "lora_rank") > 0)
        text_addf(&table, " with LoRA rank %.0f", number(report, "lora_rank"));
    else
        text_add(&table, " with all weights trained");
    text_addf(&table, ", on %.0f x %s\n", number(report, "ranks"),
              json_string(report, "device", ""));
    text_addf(&table, "Measured peak: %.1f GFLOP/s, %.1f GB/s\n\n",
              number(report, "peak_flops_per_s") / 1e9, number(report, "peak_bytes_per_s") / 1e9);
    text_addf(&table, "%-24s %9s %10s %7s %11s %8s %10s %7s\n", "", "tokens", "seconds", "spread",
              "tokens/s", "FLOP/s", "bandwidth", "GiB");
    const cJSON *kernels = json_get(report, bench_part_name(PART_KERNELS));
    for (const cJSON *row = kernels ? kernels->child : NULL; row; row = row->next)
        tabulate_row(&table, row);
    AUTO_FREE Text notes = {0};
    for (const cJSON *row = report->child; row; row = row->next) {
        if (!json_get(row, "phases")) continue;
        tabulate_row(&table, row);
        tabulate_phases(&notes, row);
    }
    if (notes.n) text_addf(&table, "\n%s", notes.items);
    return text_take(&table);
}

/* The command */

typedef struct {
    Settings settings;
    bool parts[N_PARTS];
    bool wants_json;
    const char *model_folder; /* to save random weights in, or NULL */
} Options;

/* An operand is a part or key=value. */
static bool read_operand(Options *options, const char *word, Error *err) {
    if (strchr(word, '=')) return settings_override(&options->settings, word, err);
    for (Part part = 0; part < N_PARTS; part++)
        if (text_equal(word, bench_part_name(part))) return options->parts[part] = true;
    return error_set(err, "unknown part \"%s\"; there are kernels, prefill, decode, train and step",
                     word);
}

static bool read_options(Options *options, const Args *args, Error *err) {
    settings_init(&options->settings);
    options->wants_json = args_option(args, "--json");
    options->model_folder = args_option(args, "--save-model");
    /* Ranks meet through a file in run.dir, and nothing else is written there. */
    bool ok = settings_override(&options->settings, "run.dir=.", err);
    for (int i = 0; ok && i < args->n_operands; i++)
        ok = read_operand(options, args->operands[i], err);
    bool has_part = memchr(options->parts, true, sizeof options->parts);
    if (ok && options->model_folder && (has_part || options->wants_json))
        return error_set(err, "--save-model times nothing, so it takes no part and no --json");
    for (Part part = 0; !has_part && part < N_PARTS; part++) options->parts[part] = true;
    return ok && args_find_adapter(&options->settings, err);
}

static int save_model(const Options *options) {
    BenchShape shape = options->settings.bench.shape;
    Error err;
    bool ok = (shape != SHAPE_AUTO || error_set(&err, "--save-model needs a bench.shape")) &&
              random_model_write(options->model_folder, BENCH_SHAPE_NAMES[shape], false, &err);
    return ok ? STATUS_DONE : command_fail(STATUS_BAD_INPUT, &err);
}

/* Only rank 0 prints, and only once a part has been timed. */
static bool print_report(const cJSON *report, const Launch *launch, bool as_json, Error *err) {
    if (cluster_rank(launch->cluster) != 0 || !report_has_part(report)) return true;
    if (as_json) return print_json_line(report, err);
    AUTO_FREE char *table = report_to_table(report);
    fputs(table, stdout);
    return flush_stdout(err);
}

static int run_part(cJSON *report, Part part, const Launch *launch, Device *device,
                    const Options *options) {
    log_info("timing %s", bench_part_name(part));
    Bench bench;
    Error err;
    int status = STATUS_DONE;
    if (!bench_open(&bench, part, device, launch->cluster, &options->settings.engine,
                    &options->settings.bench, &err))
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
    if (!ceilings_measure(&ceilings, device, launch->cluster, &err))
        return launch_fail(launch, STATUS_FAILED, &err);
    AUTO_JSON cJSON *report = report_create(device, launch->cluster, ceilings);
    int status = STATUS_DONE;
    for (Part part = 0; status == STATUS_DONE && part < N_PARTS; part++)
        if (options->parts[part]) status = run_part(report, part, launch, device, options);
    if (status == STATUS_DONE && !print_report(report, launch, options->wants_json, &err))
        status = launch_fail(launch, STATUS_FAILED, &err);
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

static int command_bench(const Args *args) {
    Options options = {0};
    Error err;
    int status = !read_options(&options, args, &err) ? command_fail(STATUS_BAD_INPUT, &err)
                 : options.model_folder              ? save_model(&options)
                                                     : launch_and_run(&options);
    settings_free(&options.settings);
    return status;
}

static const Option OPTIONS[] = {
    {"kernels", "The main kernels, one by one", NULL},
    {"prefill", "A pass over prompts", NULL},
    {"decode", "Passes that each add a token", NULL},
    {"train", "Forward, backward and AdamW", NULL},
    {"step", "A whole training step", NULL},
    {"--json", "Prints one object in place of the table", NULL},
    {"--save-model DIR", "Only writes random weights of bench.shape there", NULL},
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
