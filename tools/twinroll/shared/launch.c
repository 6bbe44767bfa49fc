#include "tools/twinroll/shared/launch.h"

#include "engine/base/log.h"
#include "engine/run/run_config.h"
#include "engine/run/run_folder.h"
#include "engine/train/replicas.h"
#include "tools/twinroll/shared/commands.h"

static bool place(Placement *placement, const Settings *settings, Error *err) {
    if (!*settings->engine.run.dir)
        return error_set(err, "run.dir is empty: name a folder for the run");
    if (!placement_read(placement, err)) return false;
    placement_share_cores(placement);
    bool forks = settings->engine.device.gpus > 1 && placement->n_ranks == 1;
    if (forks && !placement_fork(placement, settings->engine.device.gpus, err)) return false;
    log_set_rank(placement->rank);
    if (settings->engine.device.gpus > 1 && !forks && placement->rank == 0)
        log_warning("gpus=%d is ignored, since %s started %d ranks", settings->engine.device.gpus,
                    placement->launcher, placement->n_ranks);
    return true;
}

int launch_open(Launch *launch, const Settings *settings, bool trains) {
    const Placement *placement = &launch->placement;
    Error err;
    if (!place(&launch->placement, settings, &err)) return command_fail(STATUS_BAD_INPUT, &err);
    if (!watchdog_start(&launch->watchdog, placement, settings->engine.cluster.timeout_s, trains,
                        &err) ||
        !cluster_join(&launch->cluster, placement, launch->watchdog, &settings->engine.cluster,
                      settings->engine.run.dir, &err))
        return command_fail(STATUS_FAILED, &err);
    if (!replicas_check_settings(launch->cluster, settings_config(settings), &err) ||
        (trains && placement->rank == 0 && !run_folder_check_free(settings->engine.run.dir, &err)))
        return launch_fail(launch, STATUS_BAD_INPUT, &err);
    return STATUS_DONE;
}

int launch_fail(const Launch *launch, int status, const Error *err) {
    if (launch->cluster) watchdog_fail(launch->watchdog, status, err);
    return command_fail(status, err);
}

int launch_close(Launch *launch, int status) {
    cluster_barrier(launch->cluster);
    watchdog_stop(launch->watchdog);
    cluster_destroy(launch->cluster);
    if (launch->cluster && !placement_reap(&launch->placement)) status = STATUS_FAILED;
    *launch = (Launch){0};
    return status;
}
