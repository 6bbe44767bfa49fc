/* pairs.h: the twin episodes of a step that are most worth reading side by side, with the skills
 * that they saw. Twins are the k-th rollouts of a group's two halves, which in D2Skill are its two
 * arms, or a forked twin and its parent. */
#ifndef REPORT_PAIRS_H
#define REPORT_PAIRS_H
#include "tools/twinroll/report/listing.h"

/* Adds {step, group, task, taskId, parting, interest, episodes, shown} to the list `pairs` for
 * each pair that there is room for. `newest` is the run's last listing; an older one is read only
 * for a skill that has since been dropped. After a failure the list has the pairs that could be
 * read. */
bool pairs_add(cJSON *pairs, const char *run_dir, int step, const Listing *newest,
               const Redaction *redaction, Error *err);

#endif
