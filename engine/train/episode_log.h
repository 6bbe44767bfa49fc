/* episode_log.h: episodes as JSON Lines. They hold no times, paths or method names. */
#ifndef TRAIN_EPISODE_LOG_H
#define TRAIN_EPISODE_LOG_H
#include "engine/rollout/episode.h"
#include "engine/text/tokenizer.h"

/* Appends a line for each episode, in group and rollout order. */
void episode_log_add(Text *lines, const Groups *groups, const Tokenizer *tokenizer);

#endif
