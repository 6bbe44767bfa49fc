/* lessons.h: how forked twins fill their bank. A lesson is kept to its own task unless there is
 * reason to think that it holds on others, and a repeat is merged with the skill that it repeats.
 */
#ifndef SKILLBANK_FORK_LESSONS_H
#define SKILLBANK_FORK_LESSONS_H
#include "skillbank/d2skill/reflection.h"

/* If the rollouts' success is below `threshold`: the group's first success and the failure that it
 * is best compared with. Otherwise no failure. It adds to the group's `item` what lessons_add will
 * need. */
EpisodePair lessons_choose(cJSON *item, const Group *group, const char *instructions,
                           double threshold);

LessonAdder lessons_add;

#endif
