/* launch.h: makes this process a rank of a job, for the commands that can run on several. */
#ifndef SHARED_LAUNCH_H
#define SHARED_LAUNCH_H
#include "engine/cluster/cluster.h"
#include "tools/twinroll/shared/settings.h"

/* All zeros is closed. It must not move while it is open. */
typedef struct {
    Placement placement;
    Watchdog *watchdog;
    Cluster *cluster; /* NULL for the only rank */
} Launch;

/* Joins the launcher's other ranks, or starts those that `gpus` asks for, and returns in each. If
 * the job `trains`, signals stop it with status 75. Returns an exit status, having reported any
 * failure. The caller closes the launch in either case. */
int launch_open(Launch *launch, const Settings *settings, bool trains);

/* Reports a failure and returns `status`. With several ranks it ends them all, and does not return,
 * so it must come before any cleaning up. */
int launch_fail(const Launch *launch, int status, const Error *err);

/* After all else is closed. Returns the exit status of the job. */
int launch_close(Launch *launch, int status);

#endif
