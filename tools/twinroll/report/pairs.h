/* pairs.h: a step's twin episodes as the page shows them, with the skills that they saw. */
#ifndef REPORT_PAIRS_H
#define REPORT_PAIRS_H
#include "tools/twinroll/report/catalogue.h"

/* Adds {step, group, task, taskId, parting, interest, episodes, shown} to the list `pairs` for
 * each pair. `newest` is the run's last catalogue; an older one is read only for a skill that has
 * since been dropped. After a failure the list has the pairs that could be read. */
bool pairs_add(cJSON *pairs, const char *run_dir, int step, const Catalogue *newest,
               const Redaction *redaction, Error *err);

#endif
