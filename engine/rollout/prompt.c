#include "engine/rollout/prompt.h"

enum { FIRST_HISTORY_TRIED = 16 };
enum { LEAST_QUOTED_BYTES = 10 }; /* a shorter task may be in an observation by chance */

typedef struct {
    VEC(Message) messages;
    Strings contents;
} PromptMessages;

/* A prompt to be rendered with history from turn `first` on. */
typedef struct {
    const Prompter *prompter;
    const Episode *episode;
    size_t first, turn;
    const char *memory;
} View;

/* Whether a response must reason before its action, rather than be the bare action. */
static bool prompt_asks_reasoning(const Prompter *prompter) {
    return prompter->options->response == RESPONSE_REASONING;
}

static bool has_window(const Prompter *prompter) {
    return prompter->options->history == HISTORY_WINDOW;
}

/* Takes the text. */
static void add_message(PromptMessages *conversation, Role role, char *text) {
    VEC_PUSH(&conversation->contents, text);
    VEC_PUSH(&conversation->messages, (Message){role, text});
}

static void add_kinds(Text *text, const ActionKind *kinds) {
    for (const ActionKind *kind = kinds; kind->open; kind++)
        text_addf(text, "%s%s%s%s", kind->open, kind->content, kind->close,
                  kind[1].open ? " or " : ".");
}

/* For these instructions. It says how to answer too. The caller frees it. */
static char *prompt_system_message(const Prompter *prompter, const char *instructions) {
    const Env *env = prompter->env;
    Text *text = &(Text){0};
    text_addf(text, "%s%s", instructions, *instructions ? " " : "");
    text_add(text, prompt_asks_reasoning(prompter) ? "Think briefly, then give one action"
                                                   : "Reply with one action only");
    if (env->syntax.keeps_tags || prompt_asks_reasoning(prompter)) {
        text_add(text, env->syntax.keeps_tags ? ", as " : " as ");
        add_kinds(text, env->syntax.kinds);
    } else {
        text_add(text, ".");
    }
    return text_take(text);
}

cJSON *prompt_describe_format(const Prompter *prompter) {
    const ActionSyntax *syntax = &prompter->env->syntax;
    cJSON *format = cJSON_CreateObject();
    if (prompter->env->respond) { /* its requests bring their own prompts */
        cJSON_AddArrayToObject(format, "action_tags");
        cJSON_AddArrayToObject(format, "stops");
        return format;
    }
    char *system = prompt_system_message(prompter, prompter->env->instructions);
    char *sentence = prompt_system_message(prompter, "");
    cJSON_AddStringToObject(format, "system", system);
    cJSON_AddStringToObject(format, "how_to_answer", sentence);
    free(sentence);
    free(system);
    bool has_tags = syntax->keeps_tags || prompt_asks_reasoning(prompter);
    cJSON *tags = cJSON_AddArrayToObject(format, "action_tags");
    for (const ActionKind *kind = syntax->kinds; has_tags && kind->open; kind++)
        cJSON_AddItemToArray(tags,
                             cJSON_CreateStringArray((const char *[]){kind->open, kind->close}, 2));
    cJSON_AddBoolToObject(format, "keeps_tags", syntax->keeps_tags);
    cJSON *stops = cJSON_AddArrayToObject(format, "stops");
    for (const char *const *stop = syntax->stops; has_tags && stop && *stop; stop++)
        cJSON_AddItemToArray(stops, cJSON_CreateString(*stop));
    return format;
}

static void add_line(Text *text, const char *label, const char *content) {
    text_addf(text, "%s%s%s", text->n ? "\n" : "", label, content);
}

static TaskEcho find_echo(const Episode *episode) {
    const char *observation = episode->turns.items->observation;
    AUTO_FREE char *task = text_trim(episode->task, strlen(episode->task));
    AUTO_FREE char *start = text_trim(observation, strlen(observation));
    TaskEcho echo = text_equal(start, task)                                     ? ECHO_EQUALS
                    : strlen(task) >= LEAST_QUOTED_BYTES && strstr(start, task) ? ECHO_QUOTES
                                                                                : ECHO_NONE;
    return echo;
}

static void add_observation(Text *text, const char *label, const View *view, size_t turn) {
    if (turn > 0 || view->episode->echo != ECHO_EQUALS)
        add_line(text, label, view->episode->turns.items[turn].observation);
}

static void add_situation(Text *text, const View *view, size_t turn) {
    const Strings *actions = &view->episode->turns.items[turn].actions;
    add_observation(text, "Now: ", view, turn);
    for (size_t i = 0; view->prompter->options->show_actions && i < actions->n; i++)
        text_addf(text, "%s%s", i ? "; " : "\nActions: ", actions->items[i]);
}

static void write_conversation(PromptMessages *conversation, const View *view) {
    const Prompter *prompter = view->prompter;
    const Episode *episode = view->episode;
    const Turn *turns = episode->turns.items;
    add_message(conversation, ROLE_SYSTEM,
                prompt_system_message(prompter, episode->instructions
                                                    ? episode->instructions
                                                    : prompter->env->instructions));
    Text text = {0};
    if (view->first > 0 || view->episode->echo != ECHO_QUOTES)
        add_line(&text, "Task: ", episode->task);
    for (size_t t = view->first; !has_window(prompter) && t < view->turn; t++) {
        add_situation(&text, view, t);
        add_message(conversation, ROLE_USER, text_take(&text));
        add_message(conversation, ROLE_ASSISTANT, alloc_string(turns[t].response));
    }
    if (view->memory) add_line(&text, "", view->memory);
    for (size_t t = view->first; has_window(prompter) && t < view->turn; t++) {
        add_observation(&text, "Earlier: ", view, t);
        add_line(&text, "You did: ", turns[t].action);
    }
    add_situation(&text, view, view->turn);
    add_message(conversation, ROLE_USER, text_take(&text));
}

static bool encode(Ids *ids, const View *view, Error *err) {
    PromptMessages conversation = {0};
    write_conversation(&conversation, view);
    ids->n = 0;
    bool ok = chat_encode(view->prompter->vocabulary->chat, ids, conversation.messages.items,
                          conversation.messages.n, true, err);
    VEC_FREE(&conversation.messages);
    strings_free(&conversation.contents);
    return ok;
}

/* A chat that lost one old turn at every turn would share no prefix with the turn before. So it
 * loses them in blocks of a power of two, at most two thirds of the turns that fit. It then keeps
 * over a third of those and, if turns are of one length, computes each at most three times. */
static size_t count_block_turns(const View *view, size_t n_fitting) {
    size_t n_turns = 1;
    while (!has_window(view->prompter) && n_fitting < view->turn && 3 * n_turns <= n_fitting)
        n_turns *= 2;
    return n_turns;
}

static size_t find_first_kept(const View *view, size_t n_fitting) {
    return roundup(view->turn - n_fitting, count_block_turns(view, n_fitting));
}

/* Whether the prompt is the same wherever from `fewest` to `most` the turns that fit may lie. */
static bool is_cut_settled(const View *view, size_t fewest, size_t most) {
    return count_block_turns(view, fewest) == count_block_turns(view, most) &&
           find_first_kept(view, fewest) == find_first_kept(view, most);
}

/* Encodes with the history from `earliest` on, less the blocks that do not fit. The amount tried
 * doubles and is then bisected, so that the cost follows the limit and not the length of the
 * episode. */
static bool encode_most_history(Ids *ids, View *view, size_t earliest, size_t limit, Error *err) {
    size_t n_all = view->turn - earliest, n_fitting = 0, n_too_many = n_all + 1;
    while (!is_cut_settled(view, n_fitting, n_too_many - 1)) {
        size_t n = n_too_many > n_all ? MIN(n_all, MAX(2 * n_fitting, FIRST_HISTORY_TRIED))
                                      : (n_fitting + n_too_many) / 2;
        view->first = view->turn - n;
        if (!encode(ids, view, err)) return false;
        *(ids->n <= limit ? &n_fitting : &n_too_many) = n;
    }
    size_t first = find_first_kept(view, n_fitting);
    if (n_fitting && view->first == first) return true;
    view->first = first;
    return encode(ids, view, err) &&
           (ids->n <= limit ||
            error_set(
                err,
                "the prompt has %zu tokens with no history, but rollout.max_prompt_tokens is %zu",
                ids->n, limit));
}

/* What an agent sends is not ours to shorten. */
static bool encode_request(const Prompter *prompter, Ids *ids, const Turn *turn, bool with_memory,
                           Error *err) {
    const Vocabulary *vocabulary = prompter->vocabulary;
    int limit = prompter->options->max_prompt_tokens;
    ids->n = 0;
    return agent_request_encode(turn->request, with_memory ? turn->memory : NULL, vocabulary->chat,
                                vocabulary->tokenizer, ids, err) &&
           (ids->n <= (size_t)limit ||
            error_set(err, "the prompt has %zu tokens, but rollout.max_prompt_tokens is %d", ids->n,
                      limit));
}

bool prompt_render(const Prompter *prompter, Ids *ids, int *n_dropped, Episode *episode,
                   size_t turn, bool with_memory, Error *err) {
    const RolloutOptions *options = prompter->options;
    if (episode->turns.items[turn].request)
        return encode_request(prompter, ids, &episode->turns.items[turn], with_memory, err);
    size_t earliest = has_window(prompter) ? turn - MIN(turn, (size_t)options->window) : 0;
    if (episode->echo == ECHO_UNKNOWN) episode->echo = find_echo(episode);
    View view = {prompter, episode, earliest, turn,
                 with_memory ? episode->turns.items[turn].memory : NULL};
    if (!encode_most_history(ids, &view, earliest, (size_t)options->max_prompt_tokens, err))
        return false;
    *n_dropped = (int)(view.first - earliest);
    return true;
}

bool prompt_can_steer(const Prompter *prompter) {
    return !prompter->env->syntax.keeps_tags &&
           (prompter->options->constrain || prompt_asks_reasoning(prompter) ||
            !prompter->vocabulary->opens_thought);
}

enum { MAX_OPTIONS_TOLD = 8 };

char *prompt_steer(const Prompter *prompter, const char *memory, const Strings *options) {
    Text text = {0};
    if (memory) text_add(&text, memory);
    for (size_t i = 0;
         options && prompt_asks_reasoning(prompter) && i < MIN(options->n, MAX_OPTIONS_TOLD); i++)
        i ? text_addf(&text, "; %s", options->items[i])
          : add_line(&text, "The next action is one of: ", options->items[i]);
    return text.items;
}

/* A response that is forced to begin with its action has no room for a thought. */
static bool starts_with_action(const Prompter *prompter, const Turn *turn) {
    return prompter->options->constrain && !prompt_asks_reasoning(prompter) &&
           (prompter->env->syntax.keeps_tags || turn->actions.n);
}

static Request request_for_agent(const Prompter *prompter, Turn *turn) {
    int limit = prompter->options->max_response_tokens, wanted = turn->request->max_tokens;
    return (Request){.prompt = &turn->prompt,
                     .params = {.max_tokens = wanted ? MIN(wanted, limit) : limit,
                                .stops = (const char *const *)turn->request->stops.items},
                     .response = &turn->sampled};
}

Request response_request(const Prompter *prompter, Turn *turn) {
    if (turn->request) return request_for_agent(prompter, turn);
    const ActionSyntax *syntax = &prompter->env->syntax;
    bool has_tags = syntax->keeps_tags || prompt_asks_reasoning(prompter);
    bool has_options = prompter->options->constrain && !syntax->keeps_tags;
    bool is_forced = starts_with_action(prompter, turn);
    return (Request){
        .prompt = &turn->prompt,
        .params = {.max_tokens = prompter->options->max_response_tokens,
                   .stops = has_tags ? syntax->stops : NULL},
        .rules = {.kinds = has_tags ? syntax->kinds : NULL,
                  .options = has_options ? &turn->actions : NULL,
                  .starts_with_tag = is_forced && syntax->keeps_tags,
                  .starts_in_thought = !is_forced && prompter->vocabulary->opens_thought},
        .response = &turn->sampled};
}

/* Whether there is more than white space and the tags of an empty <think> block. */
static bool has_reasoning(const char *bytes, size_t n_bytes) {
    AUTO_FREE char *folded = text_fold(bytes, n_bytes);
    const char *rest = folded;
    if (text_starts_with(rest, THOUGHT_OPEN)) rest += strlen(THOUGHT_OPEN);
    rest += *rest == ' ';
    return *rest && !text_equal(rest, THOUGHT_CLOSE);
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

static char *normalise_action(const Prompter *prompter, const char *bytes, size_t n_bytes) {
    return (response_folds_actions(prompter->options, prompter->env->is_users_own)
                ? text_fold
                : trim_action)(bytes, n_bytes);
}

/* `answer` is what follows the thoughts in the turn's response. */
static void extract_tagged_action(const Prompter *prompter, Turn *turn, const char *answer) {
    const ActionSyntax *syntax = &prompter->env->syntax;
    TaggedAction found = action_kinds_find(syntax->kinds, answer);
    if (!found.kind) {
        turn->action = alloc_string("");
        turn->valid = false;
        return;
    }
    AUTO_FREE char *content = text_fold(found.content, found.n_content_bytes);
    turn->action = syntax->keeps_tags
                       ? text_repair(found.start, (size_t)(found.end - found.start))
                       : normalise_action(prompter, found.content, found.n_content_bytes);
    turn->valid =
        *content && (!prompt_asks_reasoning(prompter) ||
                     has_reasoning(turn->response, (size_t)(found.start - turn->response)));
}

/* An agent gets the whole reply, and is the only judge of it. */
static void extract_reply(const Prompter *prompter, Turn *turn) {
    size_t length = strlen(turn->response);
    for (char **stop = turn->request->stops.items; stop && *stop; stop++) {
        const char *found = strstr(turn->response, *stop);
        if (found) length = MIN(length, (size_t)(found - turn->response));
    }
    AUTO_FREE char *begun = agent_request_begun(turn->request, prompter->vocabulary->chat);
    turn->action = text_format("%s%.*s", begun, (int)length, turn->response);
    turn->valid = true;
}

void response_extract_action(const Prompter *prompter, Turn *turn) {
    if (turn->request) {
        extract_reply(prompter, turn);
        return;
    }
    ResponseRules rules = response_request(prompter, turn).rules;
    bool is_forced = starts_with_action(prompter, turn);
    Thoughts thoughts = {.is_open = rules.starts_in_thought};
    if (!is_forced) thoughts_follow(&thoughts, turn->response, strlen(turn->response), rules.kinds);
    const char *answer = thoughts.is_open ? "" : turn->response + thoughts.answer;
    if (rules.kinds) {
        extract_tagged_action(prompter, turn, answer);
        return;
    }
    turn->action = normalise_action(prompter, answer, strlen(answer));
    bool is_fragment =
        turn->sampled.cut_off && is_forced && !response_find_admissible(prompter, turn);
    turn->valid = *turn->action && !is_fragment;
}

char *response_word_action(const Prompter *prompter, const char *action) {
    if (!prompt_asks_reasoning(prompter)) return alloc_string(action);
    const ActionSyntax *syntax = &prompter->env->syntax;
    return text_format("This is the next step. %s%s%s",
                       syntax->keeps_tags ? "" : syntax->kinds->open, action,
                       syntax->keeps_tags ? "" : syntax->kinds->close);
}

const char *response_find_admissible(const Prompter *prompter, const Turn *turn) {
    const char *found = NULL;
    for (size_t i = 0; i < turn->actions.n; i++) {
        const char *admissible = turn->actions.items[i];
        if (text_equal(admissible, turn->action)) return admissible;
        AUTO_FREE char *normalised = normalise_action(prompter, admissible, strlen(admissible));
        if (!found && text_equal(normalised, turn->action)) found = admissible;
    }
    return found;
}
