/* prompt.h: the text of a turn: the prompt that the model is shown, and the action that is
 * parsed from its response.
 *
 * What changes least comes first, so that prompts share prefixes: instructions, task, memory,
 * history, observation, admissible actions. Texts are only ever concatenated. A task that the
 * first observation repeats stands once. */
#ifndef ROLLOUT_PROMPT_H
#define ROLLOUT_PROMPT_H
#include "engine/inference/constraint.h"
#include "engine/rollout/episode.h"
#include "engine/rollout/options.h"

/* Borrows all that it points to. */
typedef struct {
    const RolloutOptions *options;
    const Env *env;
    const Vocabulary *vocabulary;
} Prompter;

/* The system message and the action syntax, as agent.json has them under "env". The caller deletes
 * it. Uses no vocabulary. */
cJSON *prompt_describe_format(const Prompter *prompter);

/* Replaces `ids` with the prompt of an episode's turn, leaving out the oldest *n_dropped turns of
 * history to fit the limit: a chat loses them in blocks. It depends on no earlier call. Fails if it
 * is too long even with no history. */
bool prompt_render(const Prompter *prompter, Ids *ids, int *n_dropped, Episode *episode,
                   size_t turn, bool with_memory, Error *err);

/* Whether a response can be held to a twin's options. Not where actions keep their tags, nor where
 * a bare action follows a thought that the chat template opens. */
bool prompt_can_steer(const Prompter *prompter);
/* The `memory` of a twin's turn, for the caller to free, or NULL for none. Reasoning is told the
 * first options, or it would argue for another action than the one that follows. Either may be
 * NULL. */
char *prompt_steer(const Prompter *prompter, const char *memory, const Strings *options);

/* For the turn's response, less the temperature and the key. It borrows from the turn. */
Request response_request(const Prompter *prompter, Turn *turn);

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
