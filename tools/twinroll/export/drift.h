/* drift.h: how far log-probabilities move from the base with its adapter to the merged model. Both
 * are scored over the whole vocabulary, one after the other and a layer at a time, so that this
 * needs much less memory than the model. */
#ifndef EXPORT_DRIFT_H
#define EXPORT_DRIFT_H
#include "tools/twinroll/export/saved_run.h"

typedef struct {
    size_t n_turns;   /* of the exported step, or 0 if a fixed text stood in, as after `sft` */
    size_t n_tokens;  /* that were scored: those of the responses */
    double mean, max; /* of the absolute differences */
} Drift;

bool drift_measure(Drift *drift, const SavedRun *saved, const char *merged_folder, Error *err);

#endif
