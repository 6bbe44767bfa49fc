/* expert.h: a scripted policy for demonstrations. It remembers what the episode has shown, and
 * searches likely places for the rest. Only when turns run short does it use what is hidden. */
#ifndef ENVS_ALFWORLD_EXPERT_H
#define ENVS_ALFWORLD_EXPERT_H
#include "envs/alfworld/game.h"

typedef struct Expert Expert;

/* Borrows `play`, which is at its start. NULL if the goal is none of the six kinds. */
Expert *expert_create(const GameState *play, int max_turns);
/* Accepts NULL. */
void expert_destroy(Expert *expert);

/* Call after every step, whoever chose it. */
void expert_observe(Expert *expert);
/* One of the game state's commands, or NULL if it sees no way to win. */
const char *expert_act(const Expert *expert);

#endif
