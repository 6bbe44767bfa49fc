/* twins.h: finds the pairs of episodes in a step that are most worth reading side by side. Twins
 * are the k-th rollouts of a group's two halves, which in D2Skill are its two arms. */
#ifndef REPORT_TWINS_H
#define REPORT_TWINS_H
#include "engine/base/json.h"

typedef struct {
    cJSON *episodes[2];        /* as in the episode file */
    int n_won[2], n_played[2]; /* in each half of the group, without errors other than forfeits */
    int parting; /* the first turn, from 0, that differs in observation or action; -1 if none */
    int interest;
} Twins;

/* Owns the episodes. */
typedef VEC(Twins) TwinsList;

/* Fills an empty list with a few pairs from different groups, the best first. Reads only the first
 * groups of a large file. After a failure the list holds what was found until then. */
bool twins_find(TwinsList *found, const char *path, Error *err);
void twins_free(TwinsList *list);

#endif
