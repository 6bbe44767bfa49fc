/* forks.h: whole episodes from the twins in an episode log, which has their turns from the fork on.
 */
#ifndef REPORT_FORKS_H
#define REPORT_FORKS_H
#include "engine/base/json.h"

/* The rollout of this line, or its twin, that has this `rollout` number, for the caller to delete.
 * A twin gets the turns that it replayed, the line's group and task, and its skill as
 * `task_skills`. NULL if the line lacks it or one of its ancestors. */
cJSON *forks_unfold(const cJSON *line, double number);

#endif
