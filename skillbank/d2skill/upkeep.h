/* upkeep.h: starts, restores and prunes a run's bank, as the settings say. */
#ifndef SKILLBANK_D2SKILL_UPKEEP_H
#define SKILLBANK_D2SKILL_UPKEEP_H
#include "skillbank/d2skill/bank.h"
#include "skillbank/methods.h"

/* `init` is as MemoryKind.create gets it. Refuses skills.frozen if there is nothing to freeze. */
bool upkeep_start(Bank *bank, cJSON *init, const MethodOptions *method, Error *err);
/* For `init` as upkeep_start leaves it, and a prompt and response of `max_tokens`. Accepts NULL. */
void upkeep_warn_of_long_skills(const cJSON *init, int max_tokens);
/* Replaces the bank by a saved one, less the pools that skills.pools turns off. */
bool upkeep_load(Bank *bank, const cJSON *state, const MethodOptions *method, Error *err);
/* Prunes if that is due after this step and the bank is not frozen. Returns how many skills went.
 */
size_t upkeep_prune(Bank *bank, const MethodOptions *method, int step);
/* As MemoryKind.count_entries. */
double upkeep_count_most_skills(const MethodOptions *method, const RunInfo *run, int n_groups);

#endif
