/* response.h: the form that a prompt asks of a response, and the action that a response holds. */
#ifndef ROLLOUT_RESPONSE_H
#define ROLLOUT_RESPONSE_H
#include "engine/rollout/prompt.h"

/* Borrows the turn's actions. */
ResponseRules response_rules(const Prompter *prompter, const Turn *turn);

/* Sets the turn's `action` and `valid` from its `response`. */
void response_extract_action(const Prompter *prompter, Turn *turn);

/* A valid response that holds just this action, for the caller to free. Where reasoning is asked
 * for, a stock sentence stands for it. */
char *response_word_action(const Prompter *prompter, const char *action);

/* The turn's action as the environment spells it, or NULL if it is not admissible. */
const char *response_find_admissible(const Prompter *prompter, const Turn *turn);

/* rollout.fold_actions, with auto decided by Env.is_users_own. */
bool response_folds_actions(const RolloutOptions *options, bool is_users_own);

#endif
