/* game.h: a game.tw-pddl file, compiled, which its episodes share, and the state of each: what the
 * agent sees and may do. Not thread-safe.
 *
 * Whatever depends on the official planner's inner order or analysis is refused: a command with two
 * outcomes, an action whose effects may all be idle, a query of facts that change conditionally,
 * and an entity used as of another type. */
#ifndef ENVS_ALFWORLD_GAME_H
#define ENVS_ALFWORLD_GAME_H
#include "engine/base/json.h"
#include "envs/alfworld/grammar.h"
#include "envs/alfworld/matcher.h"

typedef struct {
    char *path;
    World world;
    Grammar grammar;
    int n_owners;
} Game;

/* The JSON object in one of a game's files, for the caller to delete. Errors name the file. */
bool game_read_json(cJSON **out, const char *path, Error *err);

/* The caller is the game's one owner. On failure *out is NULL. */
bool game_load(Game **out, const char *path, Error *err);
Game *game_share(Game *game);
/* The last owner's release frees it. Accepts NULL. */
void game_release(Game *game);

typedef struct {
    int action; /* -1 for none */
    Assignment arguments;
} Move;

typedef struct {
    Move move;
    size_t offset; /* of its command in `texts` */
} AdmissibleMove;

/* For others to read only. */
typedef struct {
    const Game *game;
    Facts facts;
    Text observation;
    bool is_won;
    Move last_move;             /* none at the start, or if nothing happened */
    VEC(AdmissibleMove) moves;  /* several may have one command */
    Text texts;                 /* their commands, each ending in a NUL */
    VEC(const char *) commands; /* sorted and distinct */
} GameState;

/* Borrows `game`. After either fails, the game state can only be freed. */
bool game_state_start(GameState *play, const Game *game, Error *err);
/* Takes any text. It fails only on a game that breaks a limit or needs what is not supported. */
bool game_state_step(GameState *play, const char *command, Error *err);
/* Of where the agent and every object are, and their condition. How they got there plays no part,
 * and nor does what the agent has seen. */
uint64_t game_state_hash(const GameState *play);
void game_state_free(GameState *play);

#endif
