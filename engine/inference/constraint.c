#include "engine/inference/constraint.h"

static bool is_constrained(const Speller *speller) {
    return speller->rules.options && speller->rules.options->n > 0;
}

static bool add_spelling(Speller *speller, const char *text, Error *err) {
    VEC_PUSH(&speller->spellings, (Ids){0});
    return tokenizer_encode_plain(speller->vocabulary->tokenizer, &VEC_LAST(&speller->spellings),
                                  text, err);
}

static void drop_spellings(Speller *speller) {
    for (size_t i = 0; i < speller->spellings.n; i++) VEC_FREE(&speller->spellings.items[i]);
    VEC_FREE(&speller->spellings);
}

/* One option is often a prefix of another, so each ends in the end of turn. */
static bool spell_bare_options(Speller *speller, Error *err) {
    const Strings *options = speller->rules.options;
    for (size_t i = 0; i < options->n; i++) {
        if (!add_spelling(speller, options->items[i], err)) return false;
        VEC_PUSH(&VEC_LAST(&speller->spellings), chat_end_of_turn(speller->vocabulary->chat));
    }
    return true;
}

static bool spell_opening_tags(Speller *speller, Error *err) {
    for (const ActionKind *kind = speller->rules.syntax->kinds; kind->open; kind++)
        if (!add_spelling(speller, kind->open, err)) return false;
    return true;
}

/* Returns how long the text was before. */
static size_t read_token(Speller *speller, int32_t token) {
    Text *text = &speller->text;
    size_t n_old = text->n;
    text_add(text, "");
    tokenizer_decode(speller->vocabulary->tokenizer, text, &token, 1);
    thoughts_follow(&speller->thoughts, text->items, text->n, speller->rules.syntax);
    return n_old;
}

static bool has_new(const Speller *speller, size_t earliest, size_t n_old, const char *string) {
    return find_new(speller->text.items, speller->text.n, earliest, n_old, string, strlen(string));
}

static bool has_ended(const Speller *speller, size_t n_old) {
    const Thoughts *thoughts = &speller->thoughts;
    for (const char *const *stop = speller->rules.syntax->stops; stop && *stop; stop++)
        if (has_new(speller, thoughts->answer, n_old, *stop)) return true;
    return thoughts->close && has_new(speller, thoughts->action_start, n_old, thoughts->close);
}

/* Spelling starts one character before the opening tag is complete, because tokenizers join that
 * character to the next word: "<", "action", ">go". */
static bool spell_options_if_tag_opens(Speller *speller, size_t n_old, Error *err) {
    const ActionSyntax *syntax = speller->rules.syntax;
    size_t n_lead = MAX(strlen(syntax->open), 2) - 1;
    const char *tag = find_new(speller->text.items, speller->text.n, speller->thoughts.answer,
                               n_old, syntax->open, n_lead);
    if (!tag || (tag[n_lead] && !text_starts_with(tag, syntax->open))) return true;

    bool ok = true;
    for (size_t i = 0; ok && i < speller->rules.options->n; i++) {
        char *whole =
            text_format("%s%s%s", syntax->open, speller->rules.options->items[i], syntax->close);
        if (text_starts_with(whole, tag)) ok = add_spelling(speller, whole + strlen(tag), err);
        free(whole);
    }
    speller->finished = speller->spellings.n == 0;
    return ok;
}

static bool follow_free_token(Speller *speller, int32_t token, Error *err) {
    const ActionSyntax *syntax = speller->rules.syntax;
    speller->finished = vocabulary_is_stop(speller->vocabulary, token);
    if (speller->finished || !syntax) return true;

    size_t n_old = read_token(speller, token);
    if (speller->thoughts.is_open) return true;
    speller->finished = has_ended(speller, n_old);
    return speller->finished || !is_constrained(speller) ||
           spell_options_if_tag_opens(speller, n_old, err);
}

/* Once the opening tag is spelt, the response goes on freely. */
static void follow_opening_tag(Speller *speller, int32_t token) {
    read_token(speller, token);
    if (speller->thoughts.close) drop_spellings(speller);
}

static void follow_spelt_token(Speller *speller, int32_t token) {
    size_t n_left = 0;
    for (size_t i = 0; i < speller->spellings.n; i++) {
        Ids *spelling = &speller->spellings.items[i];
        if (spelling->items[speller->n_spelt] == token)
            speller->spellings.items[n_left++] = *spelling;
        else
            VEC_FREE(spelling);
    }
    speller->spellings.n = n_left;
    speller->n_spelt++;
    if (speller->rules.starts_with_tag) follow_opening_tag(speller, token);
}

static int compare_ids(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

static void list_allowed(Speller *speller) {
    Ids *allowed = &speller->allowed;
    allowed->n = 0;
    for (size_t i = 0; i < speller->spellings.n; i++) {
        const Ids *spelling = &speller->spellings.items[i];
        if (spelling->n == speller->n_spelt)
            speller->finished = true;
        else
            VEC_PUSH(allowed, spelling->items[speller->n_spelt]);
    }
    if (allowed->n < 2) return;
    qsort(allowed->items, allowed->n, sizeof *allowed->items, compare_ids);
    size_t n_distinct = 1;
    for (size_t i = 1; i < allowed->n; i++)
        if (allowed->items[i] != allowed->items[i - 1])
            allowed->items[n_distinct++] = allowed->items[i];
    allowed->n = n_distinct;
}

/* Adds tokens for as long as there is no choice. */
static void advance(Speller *speller) {
    Response *response = speller->response;
    for (list_allowed(speller); !speller->finished; list_allowed(speller)) {
        response->cut_off = speller->finished =
            response->ids.n == (size_t)speller->rules.max_tokens;
        if (speller->finished || speller->allowed.n != 1) return;
        response_add(response, speller->allowed.items[0], 0, speller->allowed.items, 1);
        follow_spelt_token(speller, speller->allowed.items[0]);
    }
}

bool speller_start(Speller *speller, const Vocabulary *vocabulary, const ResponseRules *rules,
                   Response *response, Error *err) {
    *speller = (Speller){.vocabulary = vocabulary,
                         .rules = *rules,
                         .response = response,
                         .thoughts = {.is_open = rules->starts_in_thought}};
    if (is_constrained(speller) && !rules->syntax && !spell_bare_options(speller, err))
        return false;
    if (rules->starts_with_tag && !spell_opening_tags(speller, err)) return false;
    advance(speller);
    return true;
}

bool speller_accept(Speller *speller, int32_t token, float logprob, Error *err) {
    response_add(speller->response, token, logprob, speller->allowed.items, speller->allowed.n);
    if (speller->spellings.n)
        follow_spelt_token(speller, token);
    else if (!follow_free_token(speller, token, err))
        return false;
    advance(speller);
    return true;
}

void speller_free(Speller *speller) {
    drop_spellings(speller);
    VEC_FREE(&speller->text);
    VEC_FREE(&speller->allowed);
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
