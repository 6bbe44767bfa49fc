#include "engine/inference/constraint.h"

static bool is_constrained(const TokenConstraint *constraint) {
    return constraint->rules.options && constraint->rules.options->n > 0;
}

static bool add_spelling(TokenConstraint *constraint, const char *text, Error *err) {
    VEC_PUSH(&constraint->spellings, (Ids){0});
    return tokenizer_encode_plain(constraint->vocabulary->tokenizer,
                                  &VEC_LAST(&constraint->spellings), text, err);
}

static void drop_spellings(TokenConstraint *constraint) {
    for (size_t i = 0; i < constraint->spellings.n; i++) VEC_FREE(&constraint->spellings.items[i]);
    VEC_FREE(&constraint->spellings);
}

/* One option is often a prefix of another, so each ends in the end of turn. */
static bool spell_bare_options(TokenConstraint *constraint, Error *err) {
    const Strings *options = constraint->rules.options;
    for (size_t i = 0; i < options->n; i++) {
        if (!add_spelling(constraint, options->items[i], err)) return false;
        VEC_PUSH(&VEC_LAST(&constraint->spellings), chat_end_of_turn(constraint->vocabulary->chat));
    }
    return true;
}

static bool spell_opening_tags(TokenConstraint *constraint, Error *err) {
    for (const ActionKind *kind = constraint->rules.syntax->kinds; kind->open; kind++)
        if (!add_spelling(constraint, kind->open, err)) return false;
    return true;
}

/* Returns how long the text was before. */
static size_t read_token(TokenConstraint *constraint, int32_t token) {
    Text *text = &constraint->text;
    size_t n_old = text->n;
    text_add(text, "");
    tokenizer_decode(constraint->vocabulary->tokenizer, text, &token, 1);
    thoughts_follow(&constraint->thoughts, text->items, text->n, constraint->rules.syntax);
    return n_old;
}

static bool has_new(const TokenConstraint *constraint, size_t earliest, size_t n_old,
                    const char *string) {
    return find_new(constraint->text.items, constraint->text.n, earliest, n_old, string,
                    strlen(string));
}

static bool has_ended(const TokenConstraint *constraint, size_t n_old) {
    const Thoughts *thoughts = &constraint->thoughts;
    for (const char *const *stop = constraint->rules.syntax->stops; stop && *stop; stop++)
        if (has_new(constraint, thoughts->answer, n_old, *stop)) return true;
    return thoughts->close && has_new(constraint, thoughts->action_start, n_old, thoughts->close);
}

/* Spelling starts one character before the opening tag is complete, because tokenizers join that
 * character to the next word: "<", "action", ">go". */
static bool spell_options_if_tag_opens(TokenConstraint *constraint, size_t n_old, Error *err) {
    const ActionSyntax *syntax = constraint->rules.syntax;
    size_t n_lead = MAX(strlen(syntax->open), 2) - 1;
    const char *tag = find_new(constraint->text.items, constraint->text.n,
                               constraint->thoughts.answer, n_old, syntax->open, n_lead);
    if (!tag || (tag[n_lead] && !text_starts_with(tag, syntax->open))) return true;

    bool ok = true;
    for (size_t i = 0; ok && i < constraint->rules.options->n; i++) {
        char *whole =
            text_format("%s%s%s", syntax->open, constraint->rules.options->items[i], syntax->close);
        if (text_starts_with(whole, tag)) ok = add_spelling(constraint, whole + strlen(tag), err);
        free(whole);
    }
    constraint->finished = constraint->spellings.n == 0;
    return ok;
}

static bool follow_free_token(TokenConstraint *constraint, int32_t token, Error *err) {
    const ActionSyntax *syntax = constraint->rules.syntax;
    constraint->finished = vocabulary_is_stop(constraint->vocabulary, token);
    if (constraint->finished || !syntax) return true;

    size_t n_old = read_token(constraint, token);
    if (constraint->thoughts.is_open) return true;
    constraint->finished = has_ended(constraint, n_old);
    return constraint->finished || !is_constrained(constraint) ||
           spell_options_if_tag_opens(constraint, n_old, err);
}

/* Once the opening tag is spelt, the response goes on freely. */
static void follow_opening_tag(TokenConstraint *constraint, int32_t token) {
    read_token(constraint, token);
    if (constraint->thoughts.close) drop_spellings(constraint);
}

static void follow_spelt_token(TokenConstraint *constraint, int32_t token) {
    size_t n_left = 0;
    for (size_t i = 0; i < constraint->spellings.n; i++) {
        Ids *spelling = &constraint->spellings.items[i];
        if (spelling->items[constraint->n_spelt] == token)
            constraint->spellings.items[n_left++] = *spelling;
        else
            VEC_FREE(spelling);
    }
    constraint->spellings.n = n_left;
    constraint->n_spelt++;
    if (constraint->rules.starts_with_tag) follow_opening_tag(constraint, token);
}

static void list_allowed(TokenConstraint *constraint) {
    Ids *allowed = &constraint->allowed;
    allowed->n = 0;
    for (size_t i = 0; i < constraint->spellings.n; i++) {
        const Ids *spelling = &constraint->spellings.items[i];
        if (spelling->n == constraint->n_spelt)
            constraint->finished = true;
        else
            VEC_PUSH(allowed, spelling->items[constraint->n_spelt]);
    }
    if (allowed->n < 2) return;
    qsort(allowed->items, allowed->n, sizeof *allowed->items, compare_int32);
    size_t n_distinct = 1;
    for (size_t i = 1; i < allowed->n; i++)
        if (allowed->items[i] != allowed->items[i - 1])
            allowed->items[n_distinct++] = allowed->items[i];
    allowed->n = n_distinct;
}

/* Adds tokens for as long as there is no choice. */
static void advance(TokenConstraint *constraint) {
    Response *response = constraint->response;
    for (list_allowed(constraint); !constraint->finished; list_allowed(constraint)) {
        response->cut_off = constraint->finished =
            response->ids.n == (size_t)constraint->rules.max_tokens;
        if (constraint->finished || constraint->allowed.n != 1) return;
        response_add(response, constraint->allowed.items[0], 0, 0, constraint->allowed.items, 1);
        follow_spelt_token(constraint, constraint->allowed.items[0]);
    }
}

bool constraint_start(TokenConstraint *constraint, const Vocabulary *vocabulary,
                      const ResponseRules *rules, Response *response, Error *err) {
    *constraint = (TokenConstraint){.vocabulary = vocabulary,
                                    .rules = *rules,
                                    .response = response,
                                    .thoughts = {.is_open = rules->starts_in_thought}};
    if (is_constrained(constraint) && !rules->syntax && !spell_bare_options(constraint, err))
        return false;
    if (rules->starts_with_tag && !spell_opening_tags(constraint, err)) return false;
    advance(constraint);
    return true;
}

bool constraint_accept(TokenConstraint *constraint, int32_t token, float logprob, Error *err) {
    response_add(constraint->response, token, logprob, 0, constraint->allowed.items,
                 constraint->allowed.n);
    if (constraint->spellings.n)
        follow_spelt_token(constraint, token);
    else if (!follow_free_token(constraint, token, err))
        return false;
    advance(constraint);
    return true;
}

void constraint_free(TokenConstraint *constraint) {
    drop_spellings(constraint);
    VEC_FREE(&constraint->text);
    VEC_FREE(&constraint->allowed);
}

char *response_to_text(const Response *response, const Vocabulary *vocabulary) {
    size_t n_ids = response->ids.n;
    if (n_ids && vocabulary_is_stop(vocabulary, response->ids.items[n_ids - 1])) n_ids--;
    Text bytes = {0};
    tokenizer_decode(vocabulary->tokenizer, &bytes, response->ids.items, n_ids);
    char *text = text_repair(bytes.items, bytes.n);
    VEC_FREE(&bytes);
    return text;
}
