/* dry_run.h: `train --dry-run`: what a run would do, without loading weights or writing a file. */
#ifndef SHARED_DRY_RUN_H
#define SHARED_DRY_RUN_H
#include "tools/twinroll/shared/settings.h"

/* Prints the settings, one rank's memory plan and a first prompt. Returns the exit status. */
int dry_run(const Settings *settings);

#endif
