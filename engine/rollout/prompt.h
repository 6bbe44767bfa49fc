/* prompt.h: what the model is shown at a turn, and the action that its response holds.
 *
 * What changes least comes first, so that prompts share prefixes: instructions, task, memory,
 * history, observation, admissible actions. Texts are only ever concatenated. */
#ifndef ROLLOUT_PROMPT_H
#define ROLLOUT_PROMPT_H
#include "engine/base/settings.h"
#include "engine/rollout/speller.h"

/* Borrows all three. */
typedef struct {
    const Settings *settings;
    const Env *env;
    const Vocabulary *vocabulary;
} Prompter;

/* Replaces `ids` with the prompt of an episode's turn, leaving out the oldest *n_dropped turns of
 * history to fit the limit. Fails if it is too long even with none. */
bool prompt_render(const Prompter *prompter, Ids *ids, int *n_dropped, const Episode *episode,
                   size_t turn, bool with_memory, Error *err);

/* Borrows the turn's actions. */
ResponseRules prompt_response_rules(const Prompter *prompter, const Turn *turn);

/* Sets the turn's `action` and `valid` from its `response`. */
void prompt_extract_action(const Prompter *prompter, Turn *turn);

/* A valid response that holds just this action, for the caller to free. Where reasoning is asked
 * for, a stock sentence stands for it. */
char *prompt_word_action(const Prompter *prompter, const char *action);

/* The turn's action as the environment spells it, or NULL if it is not admissible. */
const char *prompt_find_admissible(const Turn *turn);

#endif
