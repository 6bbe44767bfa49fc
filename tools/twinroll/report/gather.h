/* gather.h: all that the page shows of a run. It only reads, so training may be under way. */
#ifndef REPORT_GATHER_H
#define REPORT_GATHER_H
#include "tools/twinroll/report/redaction.h"

/* Adds {path, settings, curves, bestStep, noGain, evals, bank, pairs, faults} to the list `runs`,
 * unless it has that folder already. Fails without readable settings and metrics. A bank or
 * episodes that cannot be read are a warning, and one of `faults`. */
bool gather_run(cJSON *runs, const char *run_dir, Redaction *redaction, Error *err);

#endif
