/* trained.h: what is exported: a run's checkpoint, its settings, and its base model. */
#ifndef EXPORT_TRAINED_H
#define EXPORT_TRAINED_H
#include "engine/model/adapter.h"
#include "engine/model/vocabulary.h"
#include "tools/twinroll/shared/settings.h"

enum { TRAINED_MAX_TOKENS = 4096 }; /* that its decoder is opened for */

typedef struct {
    char *run_dir, *checkpoint;
    int step, best_step; /* the latter is 0 if the run has no best */
    Settings settings;

    Vocabulary vocabulary;
    Device *device;   /* the CPU, in fp32, so that nothing is rounded but the merged weights */
    Decoder *decoder; /* open, not loaded */
    Adapter *adapter;
} Trained;

/* `path` is a checkpoint, or a run, which gives its newest. `model`, unless NULL, says where the
 * base is now. Refuses a damaged checkpoint and another base. The caller closes it, also
 * after a failure. */
bool trained_open(Trained *trained, const char *path, const char *model, Error *err);
/* Frees the decoder and the adapter early. */
void trained_drop_model(Trained *trained);
void trained_close(Trained *trained);

/* "skills", "tips", or NULL for a method with no memory. */
const char *trained_memory_kind(const Trained *trained);

#endif
