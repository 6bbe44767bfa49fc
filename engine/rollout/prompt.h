/* prompt.h: what the model is shown at a turn.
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
    bool opens_thought; /* the chat format's generation prompt does */
} Prompter;

/* Whether a response must reason before its action, rather than be the bare action. */
bool prompt_asks_reasoning(const Prompter *prompter);

/* The system message for these instructions, which says how to answer too. The caller frees it. */
char *prompt_system_message(const Prompter *prompter, const char *instructions);

/* Replaces `ids` with the prompt of an episode's turn, leaving out the oldest *n_dropped turns of
 * history to fit the limit. Fails if it is too long even with none. */
bool prompt_render(const Prompter *prompter, Ids *ids, int *n_dropped, const Episode *episode,
                   size_t turn, bool with_memory, Error *err);

#endif
