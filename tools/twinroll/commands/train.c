/* train.c: `twinroll train`. */
#include <libgen.h>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/train/reinforcement.h"
#include "engine/train/run_folder.h"
#include "tools/twinroll/commands/commands.h"
#include "tools/twinroll/commands/launch.h"
#include "tools/twinroll/commands/wiring.h"

/* A run's own config goes on in the folder where it lies, even if the run was copied or moved. */
static bool read_settings(Settings *settings, int argc, char **argv, Error *err) {
    if (!args_read_settings(settings, MIN(argc, 1), argv, err)) return false;
    char *path = path_absolute(argv[0]);
    bool is_named_so = text_ends_with(path, "/" RUN_CONFIG_FILE);
    const char *folder = dirname(path);
    if (is_named_so && folder_has(folder, RUN_METRICS_FILE)) {
        free(settings->run_dir);
        settings->run_dir = alloc_string(folder);
    }
    free(path);
    return args_override(settings, argc - 1, argv + 1, err);
}

static int train(const Launch *launch, const Settings *settings) {
    const Placement *placement = &launch->placement;
    if (placement->rank == 0 && placement->n_ranks > settings->rollout_tasks)
        log_warning("there are %d ranks for %d groups (rollout.tasks), so %d will only validate",
                    placement->n_ranks, settings->rollout_tasks,
                    placement->n_ranks - settings->rollout_tasks);
    Wiring wiring = {0};
    Trainer *trainer = NULL;
    Reinforcement reinforcement = reinforcement_make(&wiring.agent);
    Error err;
    int status = STATUS_DONE;
    if (!wiring_open(&wiring, settings, launch->cluster, PURPOSE_TRAIN, &err) ||
        !trainer_create(&trainer, &wiring.agent, launch->watch, &err)) {
        status = launch_fail(launch, STATUS_BAD_INPUT, &err);
    } else {
        wiring_announce(&wiring);
        if (trainer_run(trainer, &reinforcement.course, &err))
            log_info("finished: %s", settings->run_dir);
        else
            status = launch_fail(launch, STATUS_FAILED, &err);
    }
    cluster_barrier(launch->cluster); /* rank 0 may still fail to save the last step */
    trainer_destroy(trainer);
    wiring_close(&wiring);
    return status;
}

int command_train(int argc, char **argv) {
    Settings settings;
    Launch launch = {0};
    Error err;
    int status = read_settings(&settings, argc, argv, &err) ? launch_open(&launch, &settings, true)
                                                            : command_fail(STATUS_BAD_INPUT, &err);
    if (status == STATUS_DONE) status = train(&launch, &settings);
    status = launch_close(&launch, status);
    settings_free(&settings);
    return status;
}
