/* playthrough.h: one game in play: its state, what the player sees, and what they may do. */
#ifndef ALFWORLD_PLAYTHROUGH_H
#define ALFWORLD_PLAYTHROUGH_H
#include "envs/alfworld/game.h"
#include "envs/alfworld/matcher.h"

typedef struct {
    int action; /* -1 for none */
    Binding arguments;
} Move;

typedef struct {
    Move move;
    size_t offset; /* of its command in `texts` */
} Option;

/* For others to read only. */
typedef struct {
    const Game *game;
    Facts facts;
    Text observation;
    bool is_won;
    Move last_move;             /* none at the start, or if nothing happened */
    VEC(Option) options;        /* several may have one command */
    Text texts;                 /* their commands, each ending in a NUL */
    VEC(const char *) commands; /* sorted and distinct */
} Playthrough;

/* Borrows `game`. After either fails, the playthrough can only be freed. */
bool playthrough_start(Playthrough *play, const Game *game, Error *err);
/* Takes any text. It fails only on a game that breaks a limit or needs what is not supported. */
bool playthrough_step(Playthrough *play, const char *command, Error *err);
void playthrough_free(Playthrough *play);

#endif
