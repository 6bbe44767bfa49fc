/* display_names.h: turns ids such as mug_bar__minus_01_dot_5... into names such as "mug 2". */
#ifndef ALFWORLD_DISPLAY_NAMES_H
#define ALFWORLD_DISPLAY_NAMES_H
#include "envs/alfworld/world.h"

/* Names the entities that a fact mentions. The others do not count in the numbering. */
bool display_names_assign(World *world, const bool *is_mentioned, Error *err);

#endif
