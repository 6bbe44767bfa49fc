/* train.c: `twinroll train`. */
#include "engine/base/log.h"
#include "engine/train/step.h"
#include "tools/twinroll/shared/commands.h"
#include "tools/twinroll/shared/dry_run.h"
#include "tools/twinroll/shared/training.h"

static bool read_settings(Settings *settings, const Args *args, Error *err) {
    return training_read_settings(settings, args, err) &&
           (settings->method.kind != METHOD_SFT ||
            error_set(err, "method is sft: resume that run with `twinroll sft`, or train from it "
                           "with lora.init=RUN"));
}

static int train(const Launch *launch, const Settings *settings) {
    const Placement *placement = &launch->placement;
    if (placement->rank == 0 && placement->n_ranks > settings->engine.rollout.tasks)
        log_warning("there are more ranks (%d) than groups (rollout.tasks is %d), so some will "
                    "only validate",
                    placement->n_ranks, settings->engine.rollout.tasks);
    Wiring wiring = {0};
    Rl rl = rl_make(&wiring.context);
    Error err;
    int status = wiring_open(&wiring, settings, launch->cluster, PURPOSE_TRAIN, &err)
                     ? training_run(launch, &wiring, &rl.algorithm)
                     : launch_fail(launch, STATUS_BAD_INPUT, &err);
    wiring_close(&wiring);
    return status;
}

static int launch_and_train(const Settings *settings) {
    Launch launch = {0};
    int status = launch_open(&launch, settings, true);
    if (status == STATUS_DONE) status = train(&launch, settings);
    return launch_close(&launch, status);
}

static int command_train(const Args *args) {
    int (*run)(const Settings *) = args_option(args, "--dry-run") ? dry_run : launch_and_train;
    Settings settings;
    Error err;
    int status = read_settings(&settings, args, &err) ? run(&settings)
                                                      : command_fail(STATUS_BAD_INPUT, &err);
    settings_free(&settings);
    return status;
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
