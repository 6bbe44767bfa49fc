/* novelty.h: EMPO²'s reward for reaching states that a buffer has seldom seen. */
#ifndef SKILLBANK_EMPO2_NOVELTY_H
#define SKILLBANK_EMPO2_NOVELTY_H
#include "skillbank/empo2/tips.h"

/* Adds to the `intrinsic` of this rank's episodes. A visit counts those before it in all ranks'
 * groups, in group, rollout and turn order. *visits lists them all for novelty_apply, and is the
 * caller's to delete, also after a failure. */
bool novelty_reward(cJSON **visits, TipStore *store, Groups *groups, int max_turns, Error *err);

/* Adds the visits to the buffers. Accepts NULL. */
void novelty_apply(TipBuffers *buffers, const cJSON *visits);

#endif
