/* trained.h: what is exported: a run's checkpoint, its settings, and its base model. */
#ifndef EXPORT_TRAINED_H
#define EXPORT_TRAINED_H
#include "tools/twinroll/shared/settings.h"

typedef struct {
    char *run_dir, *checkpoint;
    int step, best_step; /* the latter is 0 if the run has no best */
    Settings settings;

    Device *device; /* the CPU, in fp32, so that nothing is rounded but the merged weights */
    Policy policy;  /* the adapter is loaded, and the decoder only open */
} Trained;

/* `path` is a checkpoint, or a run, which gives its newest. `model`, unless NULL, says where the
 * base is now. Refuses a damaged checkpoint and another base. The caller closes it, also
 * after a failure. */
bool trained_open(Trained *trained, const char *path, const char *model, Error *err);
void trained_close(Trained *trained);

/* "skills", "tips", or NULL for a method with no memory. */
const char *trained_memory_kind(const Trained *trained);

#endif
