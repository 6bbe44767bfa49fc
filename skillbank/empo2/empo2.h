/* empo2.h: EMPO² (arXiv 2602.23008) as a Memory. docs/tips.md gives the method. */
#ifndef SKILLBANK_EMPO2_EMPO2_H
#define SKILLBANK_EMPO2_EMPO2_H
#include "engine/rollout/memory.h"
#include "skillbank/methods.h"

/* Checks that skills.init holds tips, and that there is room to write them. */
bool empo2_check(const MethodOptions *method, const RunInfo *run, Error *err);

/* Starts from skills.init. Borrows `method`, `run` and `client`. On failure *out is NULL. */
bool empo2_create(Memory **out, const MethodOptions *method, const RunInfo *run,
                  ModelClient *client, Error *err);

#endif
