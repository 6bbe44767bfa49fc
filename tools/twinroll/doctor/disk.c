/* disk.c: whether the disk has room for what a run has yet to write. */
#include "tools/twinroll/doctor/checks.h"

#include "engine/run/checkpoint.h"
#include "engine/run/memory_log.h"
#include "skillbank/methods.h"

enum { BYTES_PER_TOKEN = 4 };

static const double MIB = 1 << 20, GIB = 1 << 30;

/* The most that will be there at once, beyond those that are there now. The best is kept too, and
 * an old one goes only once a new one is whole. */
static int count_checkpoints(const EngineOptions *options, int saved_step) {
    int n_saves = 0;
    for (int step = saved_step + 1; step <= options->run.steps; step++)
        n_saves += step_is_due(step, options->run.save_every, &options->run) ||
                   step_is_due(step, options->eval.every, &options->run);
    if (!options->run.keep) return n_saves;
    AUTO_FREE Ids steps = {0};
    checkpoint_list(&steps, options->run.dir, &(Error){0});
    int n_more = options->run.keep + (options->eval.every > 0) - (int)steps.n;
    return MIN(n_saves, MAX(n_more, 0) + 1);
}

static double count_validation_episodes(const Settings *settings, int saved_step) {
    const EngineOptions *options = &settings->engine;
    int n_validations = 0, n_arms = method_memory_noun(&settings->method) ? 2 : 1;
    for (int step = saved_step + (saved_step > 0); step <= options->run.steps; step++)
        n_validations +=
            options->eval.every && step_is_due(step, options->eval.every, &options->run);
    return (double)n_validations * options->eval.tasks * n_arms;
}

/* Of the records, in bytes, if every episode takes all its turns and each turn all its tokens. */
typedef struct {
    double episodes; /* of training and validation */
    double memory;   /* in RUN/skills and in the checkpoints */
} RecordSizes;

static RecordSizes estimate_records(const Settings *settings, int saved_step, int n_checkpoints) {
    const EngineOptions *options = &settings->engine;
    RunInfo run = settings_run_info(settings);
    int n_steps = MAX(options->run.steps - saved_step, 0);
    int n_groups = options->rollout.tasks *
                   (options->step.filter_groups ? options->step.max_num_gen_batches : 1);
    double episode = (double)run.max_turns * run.max_tokens * BYTES_PER_TOKEN;
    double step = episode * n_groups * run.group_size;
    double memory = method_estimate_bytes(&settings->method, &run, n_groups);
    return (RecordSizes){
        .episodes = n_steps * step + count_validation_episodes(settings, saved_step) * episode,
        .memory = memory_log_estimate_bytes(n_steps, memory, step) + n_checkpoints * memory};
}

void check_run_disk(Findings *findings, const Settings *settings, int saved_step, size_t n_params) {
    double free_gib = 0;
    Error err;
    if (!measure_free_space(&free_gib, settings->engine.run.dir, &err)) {
        findings_add(findings, SEVERITY_PROBLEM, "disk", "%s\nChoose another run.dir.",
                     err.message);
        return;
    }
    if (!n_params) {
        findings_add(findings, SEVERITY_NOTE, "disk",
                     "%.1f GiB free; the size of a checkpoint depends on the model", free_gib);
        return;
    }
    int n_checkpoints = count_checkpoints(&settings->engine, saved_step);
    double each = (double)(CHECKPOINT_ARRAYS * n_params * sizeof(float)),
           saved = n_checkpoints * each;
    RecordSizes records = estimate_records(settings, saved_step, n_checkpoints);
    AUTO_FREE Text text = {0};
    text_addf(&text,
              "%.1f GiB free, for up to %.2f GiB of checkpoints (%d of %.1f MiB) and up to about "
              "%.2f GiB of episodes",
              free_gib, saved / GIB, n_checkpoints, each / MIB, records.episodes / GIB);
    const char *noun = method_memory_noun(&settings->method);
    if (records.memory > 0)
        text_addf(&text, " and %.2f GiB of %s", records.memory / GIB, noun ? noun : "skills");
    Severity severity = free_gib * GIB < saved ? SEVERITY_PROBLEM
                        : free_gib * GIB < saved + records.episodes + records.memory ? SEVERITY_NOTE
                                                                                     : SEVERITY_OK;
    if (severity != SEVERITY_OK)
        text_add(&text,
                 "\nMake room, choose another run.dir, or keep fewer checkpoints (run.keep).");
    findings_add(findings, severity, "disk", "%s", text.items);
}
