/* empo2.h: EMPO² (arXiv 2602.23008) as a Memory. docs/tips.md gives the method. */
#ifndef SKILLBANK_EMPO2_EMPO2_H
#define SKILLBANK_EMPO2_EMPO2_H
#include "engine/base/settings.h"
#include "engine/rollout/memory.h"

/* Checks that skills.init holds tips, and that there is room to write them. */
bool empo2_check(const Settings *settings, Error *err);

/* Starts from skills.init. Borrows `settings` and `client`. On failure *out is NULL. */
bool empo2_create(Memory **out, const Settings *settings, ModelClient *client, Error *err);

#endif
