/* run_config.h: the run.* options, and a run's config.json: reading it wherever the run now lies,
 * and refusing settings that would make it another run. */
#ifndef RUN_RUN_CONFIG_H
#define RUN_RUN_CONFIG_H
#include "engine/config/config.h"

typedef struct {
    char *dir;
    int steps, save_every, keep;
} RunOptions;

extern const ConfigRow RUN_ROWS[];

/* Whether something that comes every so many steps, and at the last, is due. */
static inline bool step_is_due(int step, int every, const RunOptions *options) {
    return step == options->steps || (every && step % every == 0);
}

/* For a run folder that was at `from` and is at `to`: paths that are gone follow the folder above
 * it that was moved. run.dir is left to the caller. */
void run_config_rebase(Config config, const char *from, const char *to);

/* Applies a run's config.json, rebased to where the run is now. */
bool run_config_read(Config config, const char *run_dir, Error *err);

/* Fails only if the folder's config.json says that a later twinroll wrote it. */
bool run_config_check_version(const char *run_dir, Error *err);

/* Applies the folder's config.json to `stored`, rebased, and sets *has_steps if that run has
 * trained. One that a person wrote does not count. */
bool run_config_read_stored(Config stored, bool *has_steps, const char *run_dir, Error *err);

/* Refuses a folder that is not a run's and, if it has steps, settings that would make it another
 * run. lora.init and skills.init are left to init_copies_redirect. A config.json that a person
 * wrote is copied to config.json.orig. */
bool run_config_check(Config config, bool has_checkpoint, Error *err);
/* Returns false, having said that `key` would make it another run. */
bool run_config_refuse(Config config, const char *key, Error *err);

#endif
