#include "engine/rollout/response.h"

ResponseRules response_rules(const Prompter *prompter, const Turn *turn) {
    const ActionSyntax *syntax = &prompter->env->syntax;
    bool is_bare = !prompt_asks_reasoning(prompter),
         constrain = prompter->settings->rollout_constrain;
    return (ResponseRules){.max_tokens = prompter->settings->rollout_max_response_tokens,
                           .syntax = is_bare && !syntax->kinds ? NULL : syntax,
                           .options = constrain && !syntax->kinds ? &turn->actions : NULL,
                           .starts_with_tag = constrain && is_bare && syntax->kinds};
}

/* Whether there is more than white space and the tags of an empty <think> block. */
static bool has_reasoning(const char *bytes, size_t n_bytes) {
    char *folded = text_fold(bytes, n_bytes);
    bool found = *folded && !text_equal(folded, "<think></think>") &&
                 !text_equal(folded, "<think> </think>");
    free(folded);
    return found;
}

bool response_folds_actions(const Settings *settings) {
    if (!text_equal(settings->rollout_fold_actions, "auto"))
        return text_equal(settings->rollout_fold_actions, "true");
    return !text_equal(settings->env_name, "python") && !text_equal(settings->env_name, "worker");
}

static char *tidy_action(const Prompter *prompter, const char *bytes, size_t n_bytes) {
    return (response_folds_actions(prompter->settings) ? text_fold : text_trim)(bytes, n_bytes);
}

static void extract_tagged_action(const Prompter *prompter, Turn *turn) {
    const char *response = turn->response;
    TaggedAction found = action_kinds_find(prompter->env->syntax.kinds, response);
    char *content = text_fold(found.content, found.n_content_bytes);
    turn->action = text_repair(found.start, found.kind ? (size_t)(found.end - found.start) : 0);
    turn->valid = *content && (!prompt_asks_reasoning(prompter) ||
                               has_reasoning(response, (size_t)(found.start - response)));
    free(content);
}

void response_extract_action(const Prompter *prompter, Turn *turn) {
    if (prompter->env->syntax.kinds) {
        extract_tagged_action(prompter, turn);
        return;
    }
    const char *response = turn->response;
    if (!prompt_asks_reasoning(prompter)) {
        turn->action = tidy_action(prompter, response, strlen(response));
        bool is_fragment = turn->sampled.cut_off && prompter->settings->rollout_constrain &&
                           turn->actions.n && !response_find_admissible(turn);
        turn->valid = *turn->action && !is_fragment;
        return;
    }
    const ActionSyntax *syntax = &prompter->env->syntax;
    const char *open = strstr(response, syntax->open);
    const char *start = open ? open + strlen(syntax->open) : response;
    const char *close = open ? strstr(start, syntax->close) : NULL;
    turn->action = tidy_action(prompter, start, close ? (size_t)(close - start) : 0);
    turn->valid = close && *turn->action && has_reasoning(response, (size_t)(open - response));
}

char *response_word_action(const Prompter *prompter, const char *action) {
    if (!prompt_asks_reasoning(prompter)) return alloc_string(action);
    const ActionSyntax *syntax = &prompter->env->syntax;
    return text_format("This is the next step. %s%s%s", syntax->kinds ? "" : syntax->open, action,
                       syntax->kinds ? "" : syntax->close);
}

const char *response_find_admissible(const Turn *turn) {
    for (size_t i = 0; i < turn->actions.n; i++) {
        char *folded = text_fold(turn->actions.items[i], strlen(turn->actions.items[i]));
        bool matches =
            text_equal(folded, turn->action) || text_equal(turn->actions.items[i], turn->action);
        free(folded);
        if (matches) return turn->actions.items[i];
    }
    return NULL;
}
