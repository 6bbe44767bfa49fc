/* game.h: a game.tw-pddl file, compiled. The episodes of one game share it. Not thread-safe. */
#ifndef ALFWORLD_GAME_H
#define ALFWORLD_GAME_H
#include "engine/base/json.h"
#include "envs/alfworld/grammar.h"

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

#endif
