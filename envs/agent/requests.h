/* requests.h: an outside agent's request as the start of a turn. */
#ifndef ENVS_AGENT_REQUESTS_H
#define ENVS_AGENT_REQUESTS_H
#include "engine/rollout/env.h"

/* `row` is the task's line, whose "kind" or "data_source" breaks results down. It is NULL after the
 * first turn. */
void request_begin_turn(const AgentRequest *request, const char *row, EnvCallback *callback,
                        void *user);

/* Env.step, for an environment that has Env.respond. */
void request_answer_by_hand(Env *env, EnvEpisode *episode, const char *action);

#endif
