/* environment.h: starts an environment as training does, to see whether it can. */
#ifndef DOCTOR_ENVIRONMENT_H
#define DOCTOR_ENVIRONMENT_H
#include "engine/model/vocabulary.h"
#include "tools/twinroll/doctor/findings.h"
#include "tools/twinroll/shared/settings.h"

/* Lists the tasks and begins the first, whose prompt is written too unless `vocabulary` is NULL.
 * No server is asked, and no corpus is indexed. */
void environment_check(Findings *findings, Verdict if_broken, const Settings *settings,
                       const Vocabulary *vocabulary);

#endif
