/* instructions.h: what the environment adds to the agent: its system message, and how an action is
 * marked. The run's recorded prompts usually tell both, so its data need not be here. */
#ifndef EXPORT_INSTRUCTIONS_H
#define EXPORT_INSTRUCTIONS_H
#include "tools/twinroll/export/recorded.h"

/* Adds "system", "action_tags", "keeps_tags" and "stops" to `object`. Starts the environment only
 * for what the record does not tell. If that fails, it warns, and those members are null. */
void instructions_add(cJSON *object, const Trained *trained, const Recorded *recorded);

#endif
