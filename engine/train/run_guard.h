/* run_guard.h: keeps a run from overwriting what is not its own. */
#ifndef TRAIN_RUN_GUARD_H
#define TRAIN_RUN_GUARD_H
#include "engine/base/settings.h"

/* Makes run.dir and takes it for this process, until the caller closes *lock, which is otherwise
 * -1. Fails if another process has it. */
bool run_guard_lock(int *lock, const char *run_dir, Error *err);

/* The same failure, early and cheaply, taking and making nothing. */
bool run_guard_check_free(const char *run_dir, Error *err);

/* Refuses a folder that is not a run's and, if it has steps, settings that would make it another
 * run. Says which other settings have changed. A config.json that a person wrote is copied to
 * config.json.orig. */
bool run_guard_check(const Settings *settings, bool has_checkpoint, Error *err);

#endif
