/* curves.h: a run's metrics as curves, in a size that does not grow with its steps. */
#ifndef REPORT_CURVES_H
#define REPORT_CURVES_H
#include "engine/base/json.h"

/* Adds two lists to `run`: "curves", with one for each metric, and "leads", with the differences
 * between the arms, each under the key of the arm that has the memory. Values that are not finite
 * are left out.
 *
 * A curve is {key, steps, values}. A long one has a point for each bin of `width` steps, a power of
 * two, where bin i ends at step i * width. Its `steps` and `values` are then each bin's last step
 * and mean, and it adds their `lows`, `highs` and `counts`, the `last` value, and any `best`, which
 * is that of `best_step`.
 *
 * Appends to `paired_steps` the steps that had a skill arm, or a twin that won. */
bool curves_add(cJSON *run, Ids *paired_steps, const char *run_dir, int best_step, Error *err);

#endif
