#include "engine/rollout/prompt.h"

enum { FIRST_HISTORY_TRIED = 16 };

typedef struct {
    VEC(Message) messages;
    Strings contents;
} Conversation;

/* A prompt to be rendered with history from turn `first` on. */
typedef struct {
    const Prompter *prompter;
    const Episode *episode;
    size_t first, turn;
    const char *memory;
} View;

bool prompt_asks_reasoning(const Prompter *prompter) {
    return text_equal(prompter->settings->rollout_response, "reasoning");
}

static bool has_window(const Prompter *prompter) {
    return text_equal(prompter->settings->rollout_history, "window");
}

/* Takes the text. */
static void say(Conversation *conversation, Role role, Text *text) {
    VEC_PUSH(&conversation->contents, text_take(text));
    VEC_PUSH(&conversation->messages, (Message){role, VEC_LAST(&conversation->contents)});
}

static void add_kinds(Text *text, const ActionKind *kinds) {
    for (const ActionKind *kind = kinds; kind->open; kind++)
        text_addf(text, "%s%s%s%s", kind->open, kind->content, kind->close,
                  kind[1].open ? " or " : ".");
}

static void add_instructions(Text *text, const Prompter *prompter) {
    const Env *env = prompter->env;
    text_addf(text, "%s%s", env->instructions, *env->instructions ? " " : "");
    text_add(text, prompt_asks_reasoning(prompter) ? "Think briefly, then give one action"
                                                   : "Reply with one action only");
    if (env->syntax.kinds) {
        text_add(text, ", as ");
        add_kinds(text, env->syntax.kinds);
    } else if (prompt_asks_reasoning(prompter)) {
        text_addf(text, " as %saction%s.", env->syntax.open, env->syntax.close);
    } else {
        text_add(text, ".");
    }
}

static void add_situation(Text *text, const Prompter *prompter, const Turn *turn) {
    text_addf(text, "Now: %s", turn->observation);
    for (size_t i = 0; prompter->settings->rollout_show_actions && i < turn->actions.n; i++)
        text_addf(text, "%s%s", i ? "; " : "\nActions: ", turn->actions.items[i]);
}

static void write_conversation(Conversation *conversation, const View *view) {
    const Prompter *prompter = view->prompter;
    const Turn *turns = view->episode->turns.items;
    Text text = {0};
    add_instructions(&text, prompter);
    say(conversation, ROLE_SYSTEM, &text);

    text_addf(&text, "Task: %s\n", view->episode->task);
    for (size_t t = view->first; !has_window(prompter) && t < view->turn; t++) {
        add_situation(&text, prompter, &turns[t]);
        say(conversation, ROLE_USER, &text);
        text_add(&text, turns[t].response);
        say(conversation, ROLE_ASSISTANT, &text);
    }
    if (view->memory) text_addf(&text, "%s\n", view->memory);
    for (size_t t = view->first; has_window(prompter) && t < view->turn; t++)
        text_addf(&text, "Earlier: %s\nYou did: %s\n", turns[t].observation, turns[t].action);
    add_situation(&text, prompter, &turns[view->turn]);
    say(conversation, ROLE_USER, &text);
}

static bool encode(Ids *ids, const View *view, Error *err) {
    Conversation conversation = {0};
    write_conversation(&conversation, view);
    ids->n = 0;
    bool ok = chat_encode(view->prompter->vocabulary->chat, ids, conversation.messages.items,
                          conversation.messages.n, true, err);
    VEC_FREE(&conversation.messages);
    strings_free(&conversation.contents);
    return ok;
}

/* Encodes with as much history from `earliest` on as fits. The amount tried doubles and is then
 * bisected, so that the cost follows the limit and not the length of the episode. */
static bool encode_most_history(Ids *ids, View *view, size_t earliest, size_t limit, Error *err) {
    size_t n_all = view->turn - earliest, n_fitting = 0, n_too_many = n_all + 1;
    while (n_fitting + 1 < n_too_many) {
        size_t n = n_too_many > n_all ? MIN(n_all, MAX(2 * n_fitting, FIRST_HISTORY_TRIED))
                                      : (n_fitting + n_too_many) / 2;
        view->first = view->turn - n;
        if (!encode(ids, view, err)) return false;
        *(ids->n <= limit ? &n_fitting : &n_too_many) = n;
    }
    if (n_fitting && view->first == view->turn - n_fitting) return true;
    view->first = view->turn - n_fitting;
    return encode(ids, view, err) &&
           (ids->n <= limit ||
            error_set(
                err,
                "the prompt has %zu tokens with no history, but rollout.max_prompt_tokens is %zu",
                ids->n, limit));
}

bool prompt_render(const Prompter *prompter, Ids *ids, int *n_dropped, const Episode *episode,
                   size_t turn, bool with_memory, Error *err) {
    const Settings *settings = prompter->settings;
    size_t earliest = has_window(prompter) ? turn - MIN(turn, (size_t)settings->rollout_window) : 0;
    View view = {prompter, episode, earliest, turn,
                 with_memory ? episode->turns.items[turn].memory : NULL};
    if (!encode_most_history(ids, &view, earliest, (size_t)settings->rollout_max_prompt_tokens,
                             err))
        return false;
    *n_dropped = (int)(view.first - earliest);
    return true;
}
