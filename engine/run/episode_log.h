/* episode_log.h: episodes as JSON Lines. They hold no times, paths or method names. */
#ifndef RUN_EPISODE_LOG_H
#define RUN_EPISODE_LOG_H
#include "engine/rollout/episode.h"
#include "engine/text/tokenizer.h"

/* Appends a line for each episode, in group and rollout order. `tokenizer` is NULL if no turn has a
 * prompt. */
void episode_log_add(Text *lines, const Groups *groups, const Tokenizer *tokenizer);

/* One group's lines as a JSON array, for the caller to delete. */
cJSON *episode_log_group(const Group *group, const Tokenizer *tokenizer);

/* Reads from such a line what it takes to render its prompts again: the task, and each turn's
 * texts. The caller frees the episode, also after a failure. */
bool episode_log_read(Episode *episode, const cJSON *json, Error *err);

#endif
