/* curves.h: a run's metrics by key rather than by step. */
#ifndef REPORT_CURVES_H
#define REPORT_CURVES_H
#include "engine/base/json.h"

/* Adds {key, steps, values} to the list `curves` for each metric, without the values that are not
 * finite. Appends to `skill_steps` the steps in which some episodes were in the skill arm. */
bool curves_read(cJSON *curves, Ids *skill_steps, const char *run_dir, Error *err);

#endif
