/* progress.h: what rank 0 tells of a run: a line on stderr for each step, with an estimate of the
 * time left, the live bar, and warnings. */
#ifndef RUN_PROGRESS_H
#define RUN_PROGRESS_H
#include "engine/run/health.h"
#include "engine/run/run_config.h"

/* Set the first three, and the rest to zero. */
typedef struct {
    const RunOptions *options;
    int validate_every;
    bool has_memory;
    double step_s, validation_s; /* running means */
    Health health;
} Progress;

/* Takes in the steps that the run folder holds already, and says nothing. */
bool progress_resume(Progress *progress, Error *err);
void progress_begin_step(const Progress *progress, int step);
void progress_show(Progress *progress, const cJSON *metrics);

#endif
