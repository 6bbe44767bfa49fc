/* tasks.h: ALFWorld's data folder. A task's id is its game's folder below json_2.1.1/, the root. */
#ifndef ALFWORLD_TASKS_H
#define ALFWORLD_TASKS_H
#include "engine/rollout/env.h"
#include "envs/envs.h"

/* Checks the splits and the folder that holds the root, and gives that for the caller to free. */
bool tasks_find_data(char **out, const EnvOptions *options, Error *err);
char *tasks_root(const char *data);

/* Appends the games that the official loader takes, sorted. */
bool tasks_list(Strings *ids, const char *root, const EnvOptions *options, Split split, Error *err);
/* The path of a task's game, for the caller to free. It fails if the id names none. */
bool tasks_find_game(char **out, const char *root, const char *id, Error *err);
/* pick, look, clean, heat, cool or pick2, by the folder's name; NULL if that gives none. */
const char *tasks_kind(const char *id);

/* Whether a path leads into valid_seen or valid_unseen, by whatever links or spelling. */
bool tasks_is_held_out(const char *root, const char *path);
/* The same by the id alone, for a game that need not be here. */
bool tasks_id_is_held_out(const char *id);

#endif
