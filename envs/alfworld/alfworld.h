/* alfworld.h: ALFWorld's text games. */
#ifndef ENVS_ALFWORLD_H
#define ENVS_ALFWORLD_H
#include "envs/envs.h"

/* Interprets the game files itself, and replies at once. */
bool alfworld_create(Env **out, const EnvOptions *options, const RunInfo *run, uv_loop_t *loop,
                     Error *err);

/* The same games, played by workers around the official Python package. It has no expert. */
bool alfworld_official_create(Env **out, const EnvOptions *options, const RunInfo *run,
                              uv_loop_t *loop, Error *err);

#endif
