/* saved_run.h: what `export` reads: a run's checkpoint, its settings, and its base model. */
#ifndef EXPORT_SAVED_RUN_H
#define EXPORT_SAVED_RUN_H
#include "tools/twinroll/shared/settings.h"

typedef struct {
    char *run_dir, *checkpoint;
    int step, best_step; /* the latter is 0 if the run has no best */
    Settings settings;

    Device *device; /* the CPU, in fp32, so that nothing is rounded but the merged weights */
    Policy policy;  /* any adapter is loaded, and the decoder only open */
} SavedRun;

/* `path` is a checkpoint, or a run, which gives its newest. `model`, unless NULL, says where the
 * base is now. Refuses a damaged checkpoint and another base. The caller closes it, also
 * after a failure. */
bool saved_run_open(SavedRun *saved, const char *path, const char *model, Error *err);
void saved_run_close(SavedRun *saved);

/* "skills", "tips", or NULL for a method with no memory. */
const char *saved_run_memory_kind(const SavedRun *saved);

#endif
