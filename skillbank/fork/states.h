/* states.h: which of a group's turns forked twins take for one state.
 *
 * Merging two states that only look alike is worse than merging none: a move whose effect is not
 * shown, such as pocketing a key, then seems a waste of a turn, and is trained against. */
#ifndef SKILLBANK_FORK_STATES_H
#define SKILLBANK_FORK_STATES_H
#include "engine/rollout/episode.h"

/* Sets `state` of every turn of the group's episodes and twins. A state that the environment names
 * is believed. Any other includes the last `n_shown` turns, as its prompt does. If one action in
 * one such state has then had two results, states include all their history. */
void states_assign(Group *group, size_t n_shown);

#endif
