#include "engine/rollout/options.h"

const char *const RESPONSE_STYLE_NAMES[] = {
    [RESPONSE_REASONING] = "reasoning", [RESPONSE_ACTION] = "action", NULL};
static const char *const FOLDING_NAMES[] = {
    [FOLD_AUTO] = "auto", [FOLD_ALWAYS] = "true", [FOLD_NEVER] = "false", NULL};
static const char *const HISTORY_NAMES[] = {
    [HISTORY_WINDOW] = "window", [HISTORY_CHAT] = "chat", NULL};

#define ROWS_OF RolloutOptions
const ConfigRow ROLLOUT_ROWS[] = {
    INTEGER_ROW(tasks, "rollout.tasks", 16, 1, 4096, KEY_FIXED | KEY_TRAINING,
                "Tasks, and so groups, in a step."),
    INTEGER_ROW(group, "rollout.group", 8, 2, 1024, KEY_FIXED | KEY_TRAINING,
                "Rollouts of each task. Even if there is a baseline arm: half see skills."),
    NUMBER_ROW(temperature, "rollout.temperature", 1, 0.01, 100, KEY_TRAINING,
               "Sampling temperature in training; the loss uses it too."),
    FLAG_ROW(coupled, "rollout.coupled", false, KEY_TRAINING,
             "Coupled twins: on turns that show a skill, a skill rollout samples with the "
             "noise of its baseline twin."),
    CHOICE_ROW(response, "rollout.response", RESPONSE_REASONING, RESPONSE_STYLE_NAMES,
               KEY_FIXED | KEY_TRAINING | KEY_VALIDATION,
               "Reasoning followed by a tagged action, or the bare action."),
    FLAG_ROW(constrain, "rollout.constrain", false, KEY_FIXED | KEY_TRAINING | KEY_VALIDATION,
             "Constrained decoding: sample only admissible actions."),
    CHOICE_ROW(fold_actions, "rollout.fold_actions", FOLD_AUTO, FOLDING_NAMES,
               KEY_FIXED | KEY_TRAINING | KEY_VALIDATION,
               "Lower-case an action and collapse its white space, or else only trim it. auto "
               "folds for the benchmarks, and not for python or worker."),
    CHOICE_ROW(history, "rollout.history", HISTORY_WINDOW, HISTORY_NAMES,
               KEY_FIXED | KEY_TRAINING | KEY_VALIDATION,
               "The last turns inside one message, or the whole chat."),
    INTEGER_ROW(window, "rollout.window", 2, 0, 10000, KEY_FIXED | KEY_TRAINING | KEY_VALIDATION,
                "Turns of history in a window."),
    FLAG_ROW(show_actions, "rollout.show_actions", true, KEY_FIXED | KEY_TRAINING | KEY_VALIDATION,
             "List the admissible actions in the prompt."),
    INTEGER_ROW(max_prompt_tokens, "rollout.max_prompt_tokens", 4096, 8, 1000000,
                KEY_TRAINING | KEY_VALIDATION, "A longer prompt loses its oldest history."),
    INTEGER_ROW(max_response_tokens, "rollout.max_response_tokens", 512, 1, 1000000,
                KEY_TRAINING | KEY_VALIDATION, "A response is cut off here."),
    INTEGER_ROW(
        max_episodes, "rollout.max_episodes", 128, 1, 4096, KEY_TRAINING,
        "Episodes that are open at once. The default is 128 times 1 + rollout.max_staleness."),
    INTEGER_ROW(max_staleness, "rollout.max_staleness", 0, 0, 15, KEY_TRAINING,
                "Steps by which a trained token may lag the policy. Episodes then start that many "
                "steps early, so that no step waits for a whole long one. 0 is synchronous."),
    INTEGER_ROW(max_turns, "env.max_turns", 50, 1, 10000, KEY_FIXED | KEY_VALIDATION,
                "Turns after which an episode ends unfinished."),
    {0},
};
