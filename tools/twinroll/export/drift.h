/* drift.h: how far log-probabilities move from the base with its adapter to the merged model. Both
 * are scored as `twinroll score` does it, one after the other and a layer at a time. */
#ifndef EXPORT_DRIFT_H
#define EXPORT_DRIFT_H
#include "tools/twinroll/export/recorded.h"

typedef struct {
    size_t n_turns;   /* of the run's own, or 0 if a fixed text stood in */
    size_t n_tokens;  /* that were scored: those of the responses */
    double mean, max; /* of the absolute differences */
} Drift;

/* Drops the trained model, to make room for the merged one. */
bool drift_measure(Drift *drift, Trained *trained, const Recorded *recorded,
                   const char *merged_folder, Error *err);

#endif
