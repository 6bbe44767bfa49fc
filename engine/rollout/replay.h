/* replay.h: an episode as the record of its responses, from which it is played again without the
 * model. That is how a checkpoint holds a carried episode.
 *
 * A record has, for each turn, a digest of the prompt and of what limited the response, the policy
 * version, the memory's text, the task's and the step's skills, and the sampled ids with their
 * log-probabilities. */
#ifndef ROLLOUT_REPLAY_H
#define ROLLOUT_REPLAY_H
#include "engine/rollout/prompt.h"

/* Of its turns that have a response, and of those that it has yet to replay. The caller frees it.
 */
Text replay_record(const Prompter *prompter, const Episode *episode);
/* Empties an episode that holds no environment, and leaves it with its record to replay. */
void replay_rewind(const Prompter *prompter, Episode *episode);

static inline bool replay_is_pending(const Episode *episode) {
    return episode->carry.n_replayed_bytes < episode->carry.record.n;
}

/* Gives the newest turn its recorded memory, prompt and sampled tokens. If the prompt is no longer
 * the one that they were sampled under, it drops the rest of the record and returns false, and the
 * episode goes on from here as a new one would. */
bool replay_turn(const Prompter *prompter, Episode *episode);

#endif
