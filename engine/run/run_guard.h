/* run_guard.h: keeps a run from overwriting what is not its own. */
#ifndef RUN_RUN_GUARD_H
#define RUN_RUN_GUARD_H
#include "engine/run/run_config.h"

/* Makes run.dir and takes it for this process, until the caller closes *lock, which is otherwise
 * -1. Fails if another process has it. */
bool run_guard_lock(int *lock, const char *run_dir, Error *err);

/* The same failure, early and cheaply, taking and making nothing. */
bool run_guard_check_free(const char *run_dir, Error *err);

/* Fails if run.dir is no longer the folder of `lock` and of this text of its history. */
bool run_guard_check_held(int lock, const char *history, const char *run_dir, Error *err);

/* Applies the folder's config.json to `stored`, rebased, and sets *has_steps if that run has
 * trained. One that a person wrote does not count. */
bool run_guard_read_stored(Config stored, bool *has_steps, const char *run_dir, Error *err);

/* Refuses a folder that is not a run's and, if it has steps, settings that would make it another
 * run. lora.init and skills.init are left to origins_redirect. A config.json that a person wrote is
 * copied to config.json.orig. */
bool run_guard_check(Config config, bool has_checkpoint, Error *err);
/* Returns false, having said that `key` would make it another run. */
bool run_guard_refuse(Config config, const char *key, Error *err);

#endif
