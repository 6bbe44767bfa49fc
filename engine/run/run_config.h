/* run_config.h: a run's own options, and its config.json when the run has moved. */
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

#endif
