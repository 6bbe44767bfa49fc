/* A .twl2 document is a sequence of
 *     grammar :: """{"rule": [{"condition": ..., "rhs": ...}, ...], ...}""";
 *     action NAME { template :: "..."; feedback :: "..."; grammar :: """..."""; }
 * where a later rule or action replaces an earlier one of the same name. */
#include "envs/alfworld/grammar.h"

#include <ctype.h>

#include "engine/base/json.h"
#include "envs/alfworld/phrase.h"

enum { MAX_GRAMMAR_BYTES = 256 << 10 };

typedef struct {
    PhraseReader phrases;
    const char *at;
} Reader;

static void skip_blanks(Reader *reader) {
    for (;;) {
        reader->at += strspn(reader->at, " \t\r\n");
        if (*reader->at != '#') return;
        reader->at = strchrnul(reader->at, '\n');
    }
}

static bool accept(Reader *reader, const char *token) {
    skip_blanks(reader);
    if (!text_starts_with(reader->at, token)) return false;
    reader->at += strlen(token);
    return true;
}

static bool expect(Reader *reader, const char *token) {
    return accept(reader, token) || error_set(reader->phrases.err, "expected %s", token);
}

/* The text of `:: "...";`, for the caller to free. */
static bool read_value(Reader *reader, Text *value, const char *quote) {
    if (!expect(reader, "::") || !expect(reader, quote)) return false;
    const char *end = strstr(reader->at, quote);
    if (!end) return error_set(reader->phrases.err, "%s is not closed", quote);
    text_add_bytes(value, reader->at, (size_t)(end - reader->at));
    reader->at = end + strlen(quote);
    return expect(reader, ";");
}

static void free_rule(Rule *rule) {
    for (size_t i = 0; i < rule->n; i++) {
        VEC_FREE(&rule->items[i].condition);
        phrase_free(&rule->items[i].phrase);
    }
    VEC_FREE(rule);
}

static bool read_alternative(PhraseReader *phrases, Alternative *out, const cJSON *json) {
    const char *rhs = json_string(json, "rhs", NULL);
    const cJSON *condition = json_get(json, "condition");
    if (!rhs || (condition && !cJSON_IsString(condition)))
        return error_set(phrases->err, "\"rhs\", and any \"condition\", must be strings");
    return phrase_read(phrases, &out->phrase, rhs) &&
           (!condition || phrase_read_query(phrases, &out->condition, condition->valuestring));
}

static bool read_rule(PhraseReader *phrases, const cJSON *json) {
    Rule rule = {0};
    bool ok = cJSON_IsArray(json) || error_set(phrases->err, "expected an array");
    for (const cJSON *item = json->child; ok && item; item = item->next) {
        VEC_PUSH(&rule, (Alternative){0});
        ok = read_alternative(phrases, &VEC_LAST(&rule), item);
    }
    int index = phrase_find_rule(phrases, json->string);
    free_rule(&phrases->grammar->rules.items[index]);
    phrases->grammar->rules.items[index] = rule;
    return ok || error_wrap(phrases->err, "rule \"%s\"", json->string);
}

static bool read_rules(Reader *reader) {
    Error *err = reader->phrases.err;
    Text block = {0};
    cJSON *json = NULL;
    bool ok = read_value(reader, &block, "\"\"\"") &&
              (json_parse(&json, block.items, block.n, err) || error_wrap(err, "in the block")) &&
              (cJSON_IsObject(json) || error_set(err, "the block is not a JSON object"));
    for (const cJSON *rule = ok ? json->child : NULL; ok && rule; rule = rule->next)
        ok = read_rule(&reader->phrases, rule);
    cJSON_Delete(json);
    VEC_FREE(&block);
    return ok;
}

static bool read_phrase(Reader *reader, Phrase *phrase, bool *is_given) {
    Text source = {0};
    bool ok = (!*is_given || error_set(reader->phrases.err, "a member is given twice")) &&
              read_value(reader, &source, "\"") &&
              phrase_read(&reader->phrases, phrase, source.items);
    *is_given = true;
    VEC_FREE(&source);
    return ok;
}

static bool read_wording(Reader *reader, Wording *wording) {
    bool has_command = false, has_feedback = false, ok = expect(reader, "{");
    while (ok && !accept(reader, "}")) {
        if (accept(reader, "template"))
            ok = read_phrase(reader, &wording->command, &has_command);
        else if (accept(reader, "feedback"))
            ok = read_phrase(reader, &wording->feedback, &has_feedback);
        else if (accept(reader, "grammar"))
            ok = read_rules(reader);
        else
            ok = error_set(reader->phrases.err, "expected template, feedback, grammar or }");
    }
    return ok && ((has_command && has_feedback) ||
                  error_set(reader->phrases.err, "it needs a template and a feedback"));
}

static void free_wording(Wording *wording) {
    phrase_free(&wording->command);
    phrase_free(&wording->feedback);
}

/* The official grammar also words actions that its domain lacks. */
static bool read_action(Reader *reader) {
    skip_blanks(reader);
    const char *start = reader->at;
    while (isalnum((unsigned char)*reader->at) || (*reader->at && strchr("_/-", *reader->at)))
        reader->at++;
    char *name = text_fold(start, (size_t)(reader->at - start));
    Wording wording = {.is_defined = true};
    bool ok = read_wording(reader, &wording) || error_wrap(reader->phrases.err, "action %s", name);
    int action = names_find(&reader->phrases.world->action_names, name);
    Wording *kept = action < 0 ? &wording : &reader->phrases.grammar->wordings.items[action];
    free_wording(kept);
    *kept = wording;
    free(name);
    return ok;
}

static bool read_document(Reader *reader) {
    const char *source = reader->at;
    bool ok = true;
    for (skip_blanks(reader); ok && *reader->at; skip_blanks(reader)) {
        const char *start = reader->at;
        if (accept(reader, "grammar"))
            ok = read_rules(reader);
        else if (accept(reader, "action"))
            ok = read_action(reader);
        else
            ok = error_set(reader->phrases.err, "expected grammar or action");
        if (ok) continue;
        int line = 1;
        for (const char *at = source; at < start; at++) line += *at == '\n';
        error_prepend(reader->phrases.err, "from line %d", line);
    }
    return ok;
}

static bool link_action(PhraseReader *phrases, size_t action) {
    Wording *wording = &phrases->grammar->wordings.items[action];
    if (!wording->is_defined)
        return error_set(phrases->err, "the domain's action %s is missing",
                         phrases->world->action_names.list.items[action]);
    const Strings *parameters = &phrases->world->actions.items[action].parameters.list;
    for (size_t i = 0; i < parameters->n; i++)
        if (!phrase_find_slot(phrases, &wording->slots[i], parameters->items[i])) return false;
    return true;
}

bool grammar_read(Grammar *grammar, const World *world, const char *source, Error *err) {
    static const char *const OWN_RULES[] = {"intro", "list_empty", "list_separator",
                                            "list_last_separator"};
    if (strlen(source) > MAX_GRAMMAR_BYTES)
        return error_set(err, "grammar is above the limit of %d bytes", MAX_GRAMMAR_BYTES);
    Reader reader = {.at = source};
    phrase_start(&reader.phrases, grammar, world, err);
    for (size_t i = 0; i < COUNT_OF(OWN_RULES); i++)
        phrase_find_rule(&reader.phrases, OWN_RULES[i]);
    for (size_t i = 0; i < world->actions.n; i++) VEC_PUSH(&grammar->wordings, (Wording){0});
    bool ok = read_document(&reader);
    for (size_t i = 0; ok && i < world->actions.n; i++) ok = link_action(&reader.phrases, i);
    return ok || error_wrap(err, "grammar");
}

void grammar_free(Grammar *grammar) {
    for (size_t i = 0; i < grammar->rules.n; i++) free_rule(&grammar->rules.items[i]);
    for (size_t i = 0; i < grammar->wordings.n; i++) free_wording(&grammar->wordings.items[i]);
    VEC_FREE(&grammar->rules);
    VEC_FREE(&grammar->wordings);
    names_free(&grammar->rule_names);
    names_free(&grammar->slot_names);
}
