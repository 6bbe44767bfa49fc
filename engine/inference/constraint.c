#include "engine/inference/constraint.h"

static bool has_options(const TokenConstraint *constraint) {
    return constraint->rules.options && constraint->rules.options->n > 0;
}

/* Only its first `n_open` and last `n_close` bytes are tags, which may be added tokens. */
static bool add_candidate(TokenConstraint *constraint, const char *text, size_t n_open,
                          size_t n_close, Error *err) {
    size_t length = strlen(text);
    AUTO_FREE bool *marks = NEW_ARRAY(bool, length);
    for (size_t i = 0; i < length; i++) marks[i] = i < n_open || i + n_close >= length;
    VEC_PUSH(&constraint->candidates, (Ids){0});
    return tokenizer_encode_marked(constraint->vocabulary->tokenizer,
                                   &VEC_LAST(&constraint->candidates), text, marks, err);
}

static void drop_candidates(TokenConstraint *constraint) {
    for (size_t i = 0; i < constraint->candidates.n; i++)
        VEC_FREE(&constraint->candidates.items[i]);
    VEC_FREE(&constraint->candidates);
}

/* One option is often a prefix of another, so each ends in the end of turn. */
static bool add_bare_options(TokenConstraint *constraint, Error *err) {
    const Strings *options = constraint->rules.options;
    const Chat *chat = constraint->vocabulary->chat;
    if (!chat) return error_set(err, "a choice among options needs a chat template");
    for (size_t i = 0; i < options->n; i++) {
        if (!add_candidate(constraint, options->items[i], 0, 0, err)) return false;
        VEC_PUSH(&VEC_LAST(&constraint->candidates), chat_end_of_turn(chat));
    }
    return true;
}

static bool add_opening_tags(TokenConstraint *constraint, Error *err) {
    for (const ActionKind *kind = constraint->rules.kinds; kind->open; kind++)
        if (!add_candidate(constraint, kind->open, strlen(kind->open), 0, err)) return false;
    return true;
}

static void read_token(TokenConstraint *constraint, int32_t token) {
    const Text *bytes = &constraint->detokenizer.bytes;
    detokenizer_add(&constraint->detokenizer, token);
    if (constraint->rules.kinds)
        thoughts_follow(&constraint->thoughts, bytes->items, bytes->n, constraint->rules.kinds);
}

static const char *find_tag(const TokenConstraint *constraint, size_t earliest, const char *tag,
                            size_t length) {
    const Detokenizer *text = &constraint->detokenizer;
    return find_new(text->bytes.items, text->bytes.n, earliest, text->n_old, tag, length);
}

/* Matching starts one character before the opening tag is complete, because tokenizers join that
 * character to the next word: "<", "action", ">go". */
static bool add_options_if_tag_opens(TokenConstraint *constraint, Error *err) {
    const ActionKind *kind = constraint->rules.kinds;
    const Strings *options = constraint->rules.options;
    size_t n_lead = MAX(strlen(kind->open), 2) - 1;
    const char *tag = find_tag(constraint, constraint->thoughts.answer, kind->open, n_lead);
    if (!tag || (tag[n_lead] && !text_starts_with(tag, kind->open))) return true;

    bool ok = true;
    for (size_t i = 0; ok && i < options->n; i++) {
        AUTO_FREE char *whole = text_format("%s%s%s", kind->open, options->items[i], kind->close);
        if (text_starts_with(whole, tag))
            ok = add_candidate(constraint, whole + strlen(tag), 0, strlen(kind->close), err);
    }
    constraint->finished = constraint->candidates.n == 0;
    return ok;
}

static bool follow_free_token(TokenConstraint *constraint, int32_t token, Error *err) {
    const Thoughts *thoughts = &constraint->thoughts;
    constraint->finished = vocabulary_is_stop(constraint->vocabulary, token);
    if (constraint->finished) return true;

    read_token(constraint, token);
    if (thoughts->is_open) return true;
    constraint->finished = detokenizer_cut_at_stop(&constraint->detokenizer, thoughts->answer) ||
                           (thoughts->close && find_tag(constraint, thoughts->action_start,
                                                        thoughts->close, strlen(thoughts->close)));
    return constraint->finished || !has_options(constraint) ||
           add_options_if_tag_opens(constraint, err);
}

static void follow_constrained_token(TokenConstraint *constraint, int32_t token) {
    size_t n_left = 0;
    for (size_t i = 0; i < constraint->candidates.n; i++) {
        Ids *candidate = &constraint->candidates.items[i];
        if (candidate->items[constraint->n_matched] == token)
            constraint->candidates.items[n_left++] = *candidate;
        else
            VEC_FREE(candidate);
    }
    constraint->candidates.n = n_left;
    constraint->n_matched++;
    if (constraint->rules.kinds || token != chat_end_of_turn(constraint->vocabulary->chat))
        read_token(constraint, token);
    /* After its opening tag, the response goes on freely. */
    if (constraint->rules.starts_with_tag && constraint->thoughts.close)
        drop_candidates(constraint);
}

static void list_allowed(TokenConstraint *constraint) {
    Ids *allowed = &constraint->allowed;
    allowed->n = 0;
    for (size_t i = 0; i < constraint->candidates.n; i++) {
        const Ids *candidate = &constraint->candidates.items[i];
        if (candidate->n == constraint->n_matched)
            constraint->finished = true;
        else
            VEC_PUSH(allowed, candidate->items[constraint->n_matched]);
    }
    if (allowed->n < 2) return;
    VEC_SORT(allowed, compare_int32);
    size_t n_distinct = 1;
    for (size_t i = 1; i < allowed->n; i++)
        if (allowed->items[i] != allowed->items[i - 1])
            allowed->items[n_distinct++] = allowed->items[i];
    allowed->n = n_distinct;
}

static void add_forced_tokens(TokenConstraint *constraint, int32_t policy_version) {
    Response *response = constraint->response;
    const Ids *allowed = &constraint->allowed;
    for (list_allowed(constraint); !constraint->finished; list_allowed(constraint)) {
        response->cut_off = constraint->finished = response->ids.n == constraint->max_tokens;
        if (constraint->finished || allowed->n != 1) return;
        response_add(response, allowed->items[0], 0, policy_version, allowed->items, 1);
        follow_constrained_token(constraint, allowed->items[0]);
    }
}

bool constraint_start(TokenConstraint *constraint, const Vocabulary *vocabulary,
                      const Request *request, int32_t policy_version, Error *err) {
    const ResponseRules *rules = &request->rules;
    *constraint = (TokenConstraint){
        .detokenizer = {.tokenizer = vocabulary->tokenizer, .stops = request->params.stops},
        .vocabulary = vocabulary,
        .rules = *rules,
        .max_tokens = (size_t)request->params.max_tokens,
        .response = request->response,
        .thoughts = {.is_open = rules->kinds && rules->starts_in_thought}};
    if (rules->starts_with_tag && (!rules->kinds || has_options(constraint)))
        return error_set(err, "a response that starts with a tag needs tags, and takes no options");
    if (rules->starts_with_tag && !add_opening_tags(constraint, err)) return false;
    if (has_options(constraint) && !rules->kinds && !add_bare_options(constraint, err))
        return false;
    add_forced_tokens(constraint, policy_version);
    return true;
}

bool constraint_accept(TokenConstraint *constraint, int32_t token, float logprob,
                       int32_t policy_version, Error *err) {
    response_add(constraint->response, token, logprob, policy_version, constraint->allowed.items,
                 constraint->allowed.n);
    if (constraint->candidates.n)
        follow_constrained_token(constraint, token);
    else if (!follow_free_token(constraint, token, err))
        return false;
    add_forced_tokens(constraint, policy_version);
    return true;
}

bool constraint_impose(const Vocabulary *vocabulary, const Request *request,
                       const Response *sampled, Error *err) {
    AUTO(constraint_free) TokenConstraint constraint = {0};
    const Ids *imposed = &request->response->ids;
    int32_t version = sampled->versions.items[0];
    bool ok = constraint_start(&constraint, vocabulary, request, version, err);
    while (ok && !constraint.finished && imposed->n < sampled->ids.n)
        ok = constraint_accept(&constraint, sampled->ids.items[imposed->n], 0, version, err);
    return ok;
}

void constraint_free(TokenConstraint *constraint) {
    drop_candidates(constraint);
    VEC_FREE(&constraint->detokenizer.bytes);
    VEC_FREE(&constraint->allowed);
}
