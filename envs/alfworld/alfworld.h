/* alfworld.h: ALFWorld's text games, played by workers around the official Python package. */
#ifndef ENVS_ALFWORLD_H
#define ENVS_ALFWORLD_H
#include "envs/envs.h"

bool alfworld_create(Env **out, const Settings *settings, uv_loop_t *loop, Error *err);

bool alfworld_official_create(Env **out, const Settings *settings, uv_loop_t *loop, Error *err);

#endif
