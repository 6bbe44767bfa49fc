/* progress.h: a line on stderr for each step, with an estimate of the time left. */
#ifndef TRAIN_PROGRESS_H
#define TRAIN_PROGRESS_H
#include "engine/base/settings.h"

/* Set `settings`, and the rest to zero. */
typedef struct {
    const Settings *settings;
    double step_s, validation_s; /* running means */
} Progress;

void progress_show(Progress *progress, const cJSON *metrics);

#endif
