/* health.h: warnings that a run is going wrong, judged from its metrics alone. A memory that lies
 * idle warns for itself. */
#ifndef RUN_HEALTH_H
#define RUN_HEALTH_H
#include "engine/base/json.h"

/* One bad step is noise. A sign is reported when it has lasted this long, and not again until it
 * has gone and come back. */
enum { HEALTH_PATIENCE_STEPS = 3, HEALTH_N_SIGNS = 7 };

/* Starts as all zeros. */
typedef struct {
    struct {
        int n_steps;
        bool is_reported;
    } spells[HEALTH_N_SIGNS];
    double peak_entropy, least_gap;
    bool has_gap;
} Health;

/* Takes in a step. If `warnings` is not NULL, appends those that are due. */
void health_note(Health *health, const cJSON *metrics, Strings *warnings);

#endif
