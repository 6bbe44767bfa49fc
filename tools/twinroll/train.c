/* train.c: `twinroll train`. */
#include <stdio.h>

#include "engine/base/log.h"
#include "engine/run/recorder.h"
#include "engine/train/step.h"
#include "tools/twinroll/shared/commands.h"
#include "tools/twinroll/shared/training.h"

static bool read_settings(Settings *settings, const Args *args, Error *err) {
    return training_read_settings(settings, args, err) &&
           (settings->method.kind != METHOD_SFT ||
            error_set(
                err,
                "method is sft: resume that run with `twinroll sft`, or train from it "
                "with lora.init=RUN or, if it tuned all weights, with its export as the model"));
}

static int train(const Launch *launch, const Settings *settings) {
    const Placement *placement = &launch->placement;
    int n_groups = settings->engine.rollout.tasks * (1 + settings->engine.rollout.max_staleness);
    if (placement->rank == 0 && placement->n_ranks > n_groups)
        log_warning("there are more ranks (%d) than groups in play (%d), so some will play no "
                    "training episodes: raise rollout.tasks",
                    placement->n_ranks, n_groups);
    AUTO(runtime_close) Runtime runtime = {0};
    AUTO(rl_free) Rl rl = rl_make(&runtime.context);
    Error err;
    return runtime_open(&runtime, settings, launch->cluster, MODE_TRAIN, &err)
               ? training_run(launch, &runtime, &rl.algorithm)
               : launch_fail(launch, STATUS_BAD_INPUT, &err);
}

static int launch_and_train(const Settings *settings) {
    Launch launch = {0};
    int status = launch_open(&launch, settings, true);
    if (status == STATUS_DONE) status = train(&launch, settings);
    return launch_close(&launch, status);
}

static void print_plan(const Runtime *runtime) {
    Config resolved = recorder_resolve_config(settings_config(runtime->settings),
                                              runtime->context.engine->policy.adapter);
    AUTO_JSON cJSON *json = config_to_json(resolved);
    config_destroy(resolved);
    AUTO_FREE char *settings = json_print(json, true),
                   *plan = plan_describe(&runtime->context.engine->plan);
    printf("%s\n\nMemory on %s: %s\n%s\n", settings, runtime->device->kind,
           runtime->device->description, plan);
}

static bool print_prompt(const Runtime *runtime, Error *err) {
    const RolloutContext *context = &runtime->context;
    const Vocabulary *vocabulary = &context->engine->policy.vocabulary;
    AUTO_FREE Ids ids = {0};
    AUTO_FREE Text prompt = {0};
    bool ok = runtime_first_prompt(runtime, vocabulary, &ids, err);
    if (ok) {
        tokenizer_decode(vocabulary->tokenizer, &prompt, ids.items, ids.n);
        printf("\nThe first prompt of %s, one of %zu training tasks, has %zu tokens:\n%s\n",
               context->train_tasks.items[0], context->train_tasks.n, ids.n, prompt.items);
    }
    return ok;
}

/* Prints the settings, one rank's memory plan and a first prompt. Loads and writes nothing. */
static int dry_run(const Settings *settings) {
    Runtime runtime = {0};
    Error err;
    bool ok = runtime_open(&runtime, settings, NULL, MODE_DRY_RUN, &err);
    if (ok) print_plan(&runtime);
    ok = ok && print_prompt(&runtime, &err);
    runtime_close(&runtime);
    if (!ok) return command_fail(STATUS_BAD_INPUT, &err);
    return flush_stdout(&err) ? STATUS_DONE : command_fail(STATUS_FAILED, &err);
}

static int command_train(const Args *args) {
    int (*run)(const Settings *) = args_option(args, "--dry-run") ? dry_run : launch_and_train;
    AUTO(settings_free) Settings settings;
    Error err;
    return read_settings(&settings, args, &err) ? run(&settings)
                                                : command_fail(STATUS_BAD_INPUT, &err);
}

static const Option OPTIONS[] = {
    {"--dry-run", "Prints the settings, the memory plan and a first prompt, and trains nothing",
     NULL},
    {0},
};

const Command COMMAND_TRAIN = {
    .name = "train",
    .arguments = "CONFIG [key=value...] [--dry-run]",
    .summary = "Trains, or resumes if run.dir holds a checkpoint.",
    .options = OPTIONS,
    .example = "configs/quickstart.json method=grpo seed=1 run.dir=runs/grpo",
    .run = command_train,
};
