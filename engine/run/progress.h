/* progress.h: what rank 0 tells of a run: a line on stderr for each step, with an estimate of the
 * time left, the live bar, and warnings. */
#ifndef RUN_PROGRESS_H
#define RUN_PROGRESS_H
#include "engine/run/run_config.h"

/* Warnings that a run is going wrong, judged from its metrics alone. An idle memory warns for
 * itself. */

/* One bad step is noise. A symptom is reported when it has lasted this long, and not again until it
 * has gone and come back. */
enum { HEALTH_PATIENCE_STEPS = 3, HEALTH_N_CHECKS = 7 };

/* Starts as all zeros. */
typedef struct {
    struct {
        int n_steps;
        bool is_reported;
    } streaks[HEALTH_N_CHECKS];
    double peak_entropy, least_gap;
    bool has_gap;
} Health;

/* Takes in a step. If `warnings` is not NULL, appends those that are due. */
void health_check(Health *health, const cJSON *metrics, Strings *warnings);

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
