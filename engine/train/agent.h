/* agent.h: a policy and its memory in an environment: all that it takes to play tasks. */
#ifndef TRAIN_AGENT_H
#define TRAIN_AGENT_H
#include "engine/rollout/scheduler.h"
#include "engine/train/engine.h"

/* Whoever wires it together owns the parts. */
typedef struct {
    const Settings *settings;
    uv_loop_t *loop;
    Env *env;
    Strings train_tasks, validation_tasks;
    Engine *engine;
    Memory *memory; /* NULL for a method with none */
} Agent;

Prompter agent_prompter(const Agent *agent);

/* Plays with the current adapter. Warns of episodes that end in an error. */
bool agent_play(const Agent *agent, Groups *groups, Split split, Error *err);

/* Sums over episodes. Those with an error count only in `n_errors`. */
typedef struct {
    size_t n_episodes, n_errors, n_successes;
    size_t n_turns, n_invalid, n_cut_off, n_shortened, n_with_memory; /* turns */
    size_t n_tokens, n_response_tokens;
    double reward;
} Tally;

enum { BOTH_ARMS = -1 };

/* `arm` is an Arm or BOTH_ARMS. */
Tally tally_groups(const Groups *groups, int arm);

#endif
