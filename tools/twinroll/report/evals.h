/* evals.h: RUN/evals.jsonl, where `eval` leaves its results for the report. A line has the metrics,
 * their "step", the "date", and the "overrides" of the run's settings, by dotted key. */
#ifndef REPORT_EVALS_H
#define REPORT_EVALS_H
#include "engine/base/json.h"

bool evals_add(const char *run_dir, const cJSON *metrics, const cJSON *overrides, Error *err);
/* Appends each line to the list `evals`. The file need not exist, and a torn line is passed over.
 */
bool evals_read(cJSON *evals, const char *run_dir, Error *err);

#endif
