/* selection.h: which episodes of a group D2Skill reflects on. */
#ifndef SKILLBANK_D2SKILL_SELECTION_H
#define SKILLBANK_D2SKILL_SELECTION_H
#include "skillbank/d2skill/reflection.h"

/* If the skill arm's success is below `threshold`, the first of its worst failures and the group's
 * first success. Otherwise no failure. */
EpisodePair selection_choose(const Group *group, double threshold);

#endif
