/* options.h: how episodes are rolled out, and what an Env or a Memory may know of the run. */
#ifndef ROLLOUT_OPTIONS_H
#define ROLLOUT_OPTIONS_H
#include "engine/config/config.h"

typedef enum { RESPONSE_REASONING, RESPONSE_ACTION } ResponseStyle;
extern const char *const RESPONSE_STYLE_NAMES[];
typedef enum { FOLD_AUTO, FOLD_ALWAYS, FOLD_NEVER } Folding;
typedef enum { HISTORY_WINDOW, HISTORY_CHAT } HistoryStyle;

typedef struct {
    int tasks, group;
    double temperature;
    bool coupled;
    ResponseStyle response;
    bool constrain;
    Folding fold_actions;
    HistoryStyle history;
    int window;
    bool show_actions;
    int max_prompt_tokens, max_response_tokens, max_episodes, max_turns;
    int max_staleness;
} RolloutOptions;

extern const ConfigRow ROLLOUT_ROWS[];

typedef struct {
    int seed, n_steps, group_size, max_turns;
    int max_tokens;      /* of a prompt and its response */
    int n_shown_turns;   /* the most earlier ones in a prompt */
    const char *key_env; /* the variable that holds the reflector's key; borrowed */
} RunInfo;

#endif
