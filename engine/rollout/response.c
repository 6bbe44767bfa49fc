#include "engine/rollout/response.h"

/* A response that is forced to begin with its action has no room for a thought. */
static bool starts_with_action(const Prompter *prompter, const Turn *turn) {
    return prompter->options->constrain && !prompt_asks_reasoning(prompter) &&
           (prompter->env->syntax.kinds || turn->actions.n);
}

ResponseRules response_rules(const Prompter *prompter, const Turn *turn) {
    const ActionSyntax *syntax = &prompter->env->syntax;
    bool is_bare = !prompt_asks_reasoning(prompter), constrain = prompter->options->constrain,
         is_forced = starts_with_action(prompter, turn);
    return (ResponseRules){.max_tokens = prompter->options->max_response_tokens,
                           .syntax = is_bare && !syntax->kinds ? NULL : syntax,
                           .options = constrain && !syntax->kinds ? &turn->actions : NULL,
                           .starts_with_tag = is_forced && syntax->kinds,
                           .starts_in_thought = !is_forced && prompter->opens_thought};
}

/* Whether there is more than white space and the tags of an empty <think> block. */
static bool has_reasoning(const char *bytes, size_t n_bytes) {
    char *folded = text_fold(bytes, n_bytes);
    const char *rest = folded;
    if (text_starts_with(rest, THOUGHT_OPEN)) rest += strlen(THOUGHT_OPEN);
    rest += *rest == ' ';
    bool found = *rest && !text_equal(rest, THOUGHT_CLOSE);
    free(folded);
    return found;
}

bool response_folds_actions(const RolloutOptions *options, bool is_users_own) {
    return options->fold_actions == FOLD_AUTO ? !is_users_own
                                              : options->fold_actions == FOLD_ALWAYS;
}

/* Code that begins on a line of its own keeps that line's indentation, as its later lines do. */
static char *trim_action(const char *bytes, size_t n_bytes) {
    char *action = text_trim(bytes, n_bytes);
    size_t n_blank = strspn(bytes, " \t\r\n");
    const char *line = strchr(action, '\n') ? memrchr(bytes, '\n', n_blank) : NULL;
    if (!line) return action;
    char *indented = text_format("%.*s%s", (int)(bytes + n_blank - line - 1), line + 1, action);
    free(action);
    return indented;
}

static char *tidy_action(const Prompter *prompter, const char *bytes, size_t n_bytes) {
    return (response_folds_actions(prompter->options, prompter->env->is_users_own)
                ? text_fold
                : trim_action)(bytes, n_bytes);
}

/* `answer` is what follows the thoughts in the turn's response. */
static void extract_tagged_action(const Prompter *prompter, Turn *turn, const char *answer) {
    const ActionSyntax *syntax = &prompter->env->syntax;
    const ActionKind only[] = {{.open = syntax->open, .close = syntax->close}, {0}};
    TaggedAction found = action_kinds_find(syntax->kinds ? syntax->kinds : only, answer);
    if (!found.kind) {
        turn->action = alloc_string("");
        turn->valid = false;
        return;
    }
    char *content = text_fold(found.content, found.n_content_bytes);
    turn->action = syntax->kinds ? text_repair(found.start, (size_t)(found.end - found.start))
                                 : tidy_action(prompter, found.content, found.n_content_bytes);
    turn->valid =
        *content && (!prompt_asks_reasoning(prompter) ||
                     has_reasoning(turn->response, (size_t)(found.start - turn->response)));
    free(content);
}

void response_extract_action(const Prompter *prompter, Turn *turn) {
    ResponseRules rules = response_rules(prompter, turn);
    bool is_forced = starts_with_action(prompter, turn);
    Thoughts thoughts = {.is_open = rules.starts_in_thought};
    if (!is_forced)
        thoughts_follow(&thoughts, turn->response, strlen(turn->response), rules.syntax);
    const char *answer = thoughts.is_open ? "" : turn->response + thoughts.answer;
    if (rules.syntax) {
        extract_tagged_action(prompter, turn, answer);
        return;
    }
    turn->action = tidy_action(prompter, answer, strlen(answer));
    bool is_fragment =
        turn->sampled.cut_off && is_forced && !response_find_admissible(prompter, turn);
    turn->valid = *turn->action && !is_fragment;
}

char *response_word_action(const Prompter *prompter, const char *action) {
    if (!prompt_asks_reasoning(prompter)) return alloc_string(action);
    const ActionSyntax *syntax = &prompter->env->syntax;
    return text_format("This is the next step. %s%s%s", syntax->kinds ? "" : syntax->open, action,
                       syntax->kinds ? "" : syntax->close);
}

const char *response_find_admissible(const Prompter *prompter, const Turn *turn) {
    const char *found = NULL;
    for (size_t i = 0; i < turn->actions.n; i++) {
        const char *admissible = turn->actions.items[i];
        if (text_equal(admissible, turn->action)) return admissible;
        char *tidied = tidy_action(prompter, admissible, strlen(admissible));
        if (!found && text_equal(tidied, turn->action)) found = admissible;
        free(tidied);
    }
    return found;
}
