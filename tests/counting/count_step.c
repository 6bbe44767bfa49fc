/* count_step.c: what the step of `twinroll bench` asks of a GPU, on an emulator that only counts.
 *
 *   count_step [--json] [key=value...]
 *
 * With no settings it is the paper-sized step. The GPU has 79 GiB, or TWINROLL_EMULATOR_GIB. */
#include "engine/cluster/devices.h"
#include "tests/counting/meter.h"
#include "tests/emulator/counts.h"
#include "tools/twinroll/bench/bench.h"
#include "tools/twinroll/shared/commands.h"

static const struct {
    const char *key, *heading;
    size_t offset;
    double unit;
    int n_decimals;
} COLUMNS[] = {
    {"passes", "Passes", offsetof(Reading, n_passes), 1, 0},
    {"kernels", "Kernels", offsetof(Reading, n_kernels), 1, 0},
    {"launches", "Launches", offsetof(Reading, n_launches), 1, 0},
    {"captures", "Captures", offsetof(Reading, n_captures), 1, 0},
    {"waits", "Waits", offsetof(Reading, n_waits), 1, 0},
    {"copied_bytes", "Copied MB", offsetof(Reading, n_copied_bytes), 1e6, 0},
    {"flops", "TFLOP", offsetof(Reading, flops), 1e12, 0},
    {"bytes", "Moved GB", offsetof(Reading, bytes), 1e9, 0},
    {"floor_s", "Floor s", offsetof(Reading, floor_s), 1, 1},
};
enum { N_COLUMNS = sizeof COLUMNS / sizeof *COLUMNS };

static double read_cell(Phase phase, int column) {
    Reading reading = meter_read(phase);
    return *(const double *)((const char *)&reading + COLUMNS[column].offset);
}

static bool print_table(Error *err) {
    printf("%-10s", "Phase");
    for (int c = 0; c < N_COLUMNS; c++) printf("%11s", COLUMNS[c].heading);
    for (Phase phase = 0; phase < N_PHASES; phase++) {
        printf("\n%-10s", phase_name(phase));
        for (int c = 0; c < N_COLUMNS; c++)
            printf("%11.*f", COLUMNS[c].n_decimals, read_cell(phase, c) / COLUMNS[c].unit);
    }
    printf("\n");
    return flush_stdout(err);
}

static bool print_json(const StepResult *result, Error *err) {
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "needed_flops", result->timing.cost.flops);
    for (Phase phase = 0; phase < N_PHASES; phase++) {
        cJSON *row = cJSON_AddObjectToObject(json, phase_name(phase));
        for (int c = 0; c < N_COLUMNS; c++)
            cJSON_AddNumberToObject(row, COLUMNS[c].key, read_cell(phase, c));
    }
    bool ok = print_json_line(json, err);
    cJSON_Delete(json);
    return ok;
}

static bool count(const Bench *bench, bool as_json, Error *err) {
    StepResult result;
    meter_attach(bench->device);
    return bench_step(bench, &result, err) &&
           (as_json ? print_json(&result, err) : print_table(err));
}

int main(int argc, char **argv) {
    only_counts = true;
    setenv("TWINROLL_EMULATOR_GIB", "79", false);
    static const Option OPTIONS[] = {{"--json", "Prints JSON", NULL}, {0}};
    Args args;
    Settings settings;
    settings_init(&settings);
    Device *device = NULL;
    Bench bench = {0};
    Error err;
    int status = STATUS_DONE;
    if (!args_parse(&args, OPTIONS, argc, argv, &err) || !args_apply(&settings, &args, 0, &err) ||
        !settings_override(&settings, "device=cuda", &err) ||
        !device_open(&device, NULL, &settings.engine.device, &err) ||
        !bench_open(&bench, PART_STEP, device, NULL, &settings.engine, &settings.bench, &err))
        status = command_fail(STATUS_BAD_INPUT, &err);
    else if (!count(&bench, args_option(&args, "--json"), &err))
        status = command_fail(STATUS_FAILED, &err);
    bench_close(&bench);
    if (device) device->close(device);
    settings_free(&settings);
    return status;
}
