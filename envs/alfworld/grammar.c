#include "envs/alfworld/grammar.h"

#include <ctype.h>
#include <utf8proc.h>

#include "engine/base/json.h"
#include "engine/base/text.h"

/* White space, as Python's str.strip() knows it */

/* Moves past one character, or one byte of broken text. */
static bool take_is_space(const char **at) {
    int32_t character = 0;
    utf8proc_ssize_t n_bytes = utf8proc_iterate((const uint8_t *)*at, -1, &character);
    *at += n_bytes > 0 ? n_bytes : 1;
    return n_bytes > 0 && is_python_space(character);
}

const char *spaces_skip(const char *text) {
    for (const char *at = text; *at && take_is_space(&at);) text = at;
    return text;
}

size_t spaces_trimmed_length(const char *text) {
    const char *end = text;
    for (const char *at = text; *at;)
        if (!take_is_space(&at)) end = at;
    return (size_t)(end - text);
}

/* Phrases: text with #rules#, {expressions} and [{lists}], and the queries among facts */

typedef struct {
    Grammar *grammar; /* gains the rules and slots that are named */
    const World *world;
    /* Predicates whose facts in TextWorld depend on how its planner compiled the game. */
    bool is_opaque[2 * MAX_PREDICATES];
    Error *err;
} PhraseReader;

#define WORD_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define NOT_LITERAL ";|\"<>[]#{}"

enum { MAX_PATTERNS = 16 };

typedef char Word[MAX_NAME_BYTES + 1];

static bool is_same_atom(const Literal *a, const Literal *b) {
    bool is_same = a->predicate == b->predicate;
    for (int i = 0; is_same && i < a->n_terms; i++)
        is_same = a->terms[i].is_variable == b->terms[i].is_variable &&
                  a->terms[i].index == b->terms[i].index;
    return is_same;
}

static bool is_required(const Condition *condition, const Literal *atom) {
    for (size_t c = 0; c < condition->clauses.n; c++) {
        const Literals *clause = &condition->clauses.items[c];
        bool is_found = false;
        for (int i = 0; i < clause->n; i++)
            is_found |= !clause->items[i].is_negated && is_same_atom(&clause->items[i], atom);
        if (!is_found) return false;
    }
    return true;
}

/* TextWorld copies the planner's effects into facts of its own. Whether a conditional effect, or
 * the deletion of a fact that may be false, is among them depends on the planner's analysis. */
static void mark_opaque(bool *is_opaque, const PddlAction *action) {
    for (int i = 0; i < action->effects.n; i++) {
        const Literal *effect = &action->effects.items[i];
        if (effect->is_negated && !is_required(&action->precondition, effect))
            is_opaque[DELETED + effect->predicate] = true;
    }
    for (size_t w = 0; w < action->whens.n; w++) {
        const Literals *effects = &action->whens.items[w].effects;
        for (int i = 0; i < effects->n; i++)
            is_opaque[effects->items[i].predicate] =
                is_opaque[DELETED + effects->items[i].predicate] = true;
    }
}

static void phrase_start(PhraseReader *reader, Grammar *grammar, const World *world, Error *err) {
    *reader = (PhraseReader){.grammar = grammar, .world = world, .err = err};
    for (size_t i = 0; i < world->actions.n; i++)
        mark_opaque(reader->is_opaque, &world->actions.items[i]);
}

static int phrase_find_rule(PhraseReader *reader, const char *name) {
    int rule = names_add(&reader->grammar->rule_names, name);
    if ((size_t)rule == reader->grammar->rules.n)
        VEC_PUSH(&reader->grammar->rules, (GrammarRule){0});
    return rule;
}

static bool phrase_find_slot(PhraseReader *reader, uint8_t *slot, const char *name) {
    int index = names_add(&reader->grammar->slot_names, name);
    *slot = (uint8_t)index;
    return index < MAX_SLOTS ||
           error_set(reader->err, "more than %d names of variables", MAX_SLOTS);
}

static bool accept(const char **at, const char *token) {
    const char *start = *at + strspn(*at, " ");
    if (!text_starts_with(start, token)) return false;
    *at = start + strlen(token);
    return true;
}

static bool unsupported(PhraseReader *reader, const char *at, const char *expected) {
    return error_set(reader->err, "unsupported text at \"%.40s\": expected %s", at, expected);
}

static bool expect(PhraseReader *reader, const char **at, const char *token) {
    return accept(at, token) || unsupported(reader, *at, token);
}

static bool read_word(PhraseReader *reader, const char **at, Word word) {
    *at += strspn(*at, " ");
    size_t n_bytes = strspn(*at, WORD_BYTES);
    if (n_bytes == 0 || n_bytes > MAX_NAME_BYTES) return unsupported(reader, *at, "a name");
    memcpy(word, *at, n_bytes);
    word[n_bytes] = '\0';
    *at += n_bytes;
    return true;
}

static bool read_placeholder(PhraseReader *reader, const char **at, FactPattern *pattern) {
    Word word;
    if (pattern->n_slots == MAX_ARITY) return unsupported(reader, *at, ")");
    if (!read_word(reader, at, word) ||
        !phrase_find_slot(reader, &pattern->slots[pattern->n_slots], word) ||
        !expect(reader, at, ":") || !read_word(reader, at, word))
        return false;
    int type = names_find(&reader->world->types, word);
    pattern->types[pattern->n_slots++] = (uint8_t)type;
    return type >= 0 || error_set(reader->err, "type \"%s\" is not declared", word);
}

static bool read_pattern(PhraseReader *reader, const char **at, FactQuery *query) {
    Word name;
    FactPattern pattern = {.predicate = IS_NEVER};
    if (query->n == MAX_PATTERNS)
        return error_set(reader->err, "a query has more than %d parts", MAX_PATTERNS);
    if (!read_word(reader, at, name) || !expect(reader, at, "(")) return false;
    while (!accept(at, ")"))
        if ((pattern.n_slots && !expect(reader, at, ",")) ||
            !read_placeholder(reader, at, &pattern))
            return false;

    bool is_deleted = text_starts_with(name, "not_");
    int predicate = names_find(&reader->world->predicates, name + (is_deleted ? 4 : 0));
    if (predicate >= 0 && reader->world->arities[predicate] == pattern.n_slots) {
        pattern.predicate = (uint16_t)(predicate + (is_deleted ? DELETED : 0));
        if (reader->is_opaque[pattern.predicate])
            return error_set(reader->err,
                             "a query of %s is not supported: an action changes it conditionally",
                             name);
    }
    VEC_PUSH(query, pattern);
    return true;
}

static bool read_query(PhraseReader *reader, const char **at, FactQuery *query) {
    do {
        if (!read_pattern(reader, at, query)) return false;
    } while (accept(at, "&"));
    return true;
}

static bool phrase_read_query(PhraseReader *reader, FactQuery *query, const char *source) {
    if (!*source) return true;
    return read_query(reader, &source, query) &&
           (!source[strspn(source, " ")] || unsupported(reader, source, "&"));
}

static char *take_bytes(const char **at, size_t n_bytes) {
    char *bytes = memcpy(NEW_ARRAY(char, n_bytes + 1), *at, n_bytes);
    *at += n_bytes;
    return bytes;
}

static void add_text(Phrase *phrase, const char **at, size_t n_bytes) {
    VEC_PUSH(phrase, (PhraseSymbol){.kind = SYMBOL_TEXT, .text = take_bytes(at, n_bytes)});
}

/* From after the opening "#". */
static bool read_rule_name(PhraseReader *reader, const char **at, Phrase *phrase) {
    size_t n_bytes = strspn(*at, WORD_BYTES "()/!<>- ,.");
    if (n_bytes == 0 || (*at)[n_bytes] != '#') return unsupported(reader, *at - 1, "#rule#");
    AUTO_FREE char *name = take_bytes(at, n_bytes);
    VEC_PUSH(phrase, (PhraseSymbol){.kind = SYMBOL_RULE, .index = phrase_find_rule(reader, name)});
    return expect(reader, at, "#");
}

static bool read_operand(PhraseReader *reader, const char **at, Phrase *phrase) {
    static const char *const FIELDS[] = {"name", "id", "indefinite", "definite"};
    if (accept(at, "'")) {
        add_text(phrase, at, strcspn(*at, "'\\|[]{}<>\n"));
        return expect(reader, at, "'");
    }
    Word word, field = "name";
    uint8_t slot = 0;
    if (!read_word(reader, at, word) || !phrase_find_slot(reader, &slot, word) ||
        (accept(at, ".") && !read_word(reader, at, field)))
        return false;
    for (size_t i = 0; i < COUNT_OF(FIELDS); i++) {
        if (!text_equal(field, FIELDS[i])) continue;
        VEC_PUSH(phrase, (PhraseSymbol){.kind = (SymbolKind)(SYMBOL_NAME + i), .index = slot});
        return true;
    }
    return error_set(reader->err, "%s.%s is not supported", word, field);
}

/* Operands joined by "+". No field is ever empty, so what follows "or" after one is never used. */
static bool read_expression(PhraseReader *reader, const char **at, Phrase *phrase) {
    do {
        if (!read_operand(reader, at, phrase)) return false;
    } while (accept(at, "+"));
    if (VEC_LAST(phrase).kind != SYMBOL_TEXT && accept(at, "or ")) *at += strcspn(*at, "|[]{}<>\n");
    return true;
}

/* From after the opening brace. */
static bool read_braces(PhraseReader *reader, const char **at, Phrase *phrase, SymbolKind kind) {
    VEC_PUSH(phrase, (PhraseSymbol){.kind = kind});
    PhraseSymbol *symbol = &VEC_LAST(phrase);
    bool is_rule = **at == '#';
    *at += is_rule;
    return (is_rule ? read_rule_name : read_expression)(reader, at, &symbol->body) &&
           (!accept(at, "|") || read_query(reader, at, &symbol->query)) &&
           expect(reader, at, kind == SYMBOL_LIST ? "}]" : "}");
}

/* Each appends to its output, which is to be freed even if it fails.
 * TextWorld drops a phrase's leading spaces, the quotes around text, and everything from a stray
 * one of NOT_LITERAL on. The official grammar relies on the first and the last. */
static bool phrase_read(PhraseReader *reader, Phrase *phrase, const char *source) {
    const char *at = spaces_skip(source);
    if (text_starts_with(at, "//") || strchr(at, '\t'))
        return error_set(reader->err, "tabs and comments in text are not supported");
    for (bool ok = true; ok;) {
        size_t n_bytes = strcspn(at, NOT_LITERAL);
        if (n_bytes > 0) {
            add_text(phrase, &at, n_bytes);
        } else if (accept(&at, "#")) {
            ok = read_rule_name(reader, &at, phrase);
        } else if (accept(&at, "{")) {
            ok = read_braces(reader, &at, phrase, SYMBOL_EACH);
        } else if (accept(&at, "[{")) {
            ok = read_braces(reader, &at, phrase, SYMBOL_LIST);
        } else if (accept(&at, "\"") && at[strcspn(at, NOT_LITERAL)] == '"') {
            add_text(phrase, &at, strcspn(at, NOT_LITERAL));
            at++;
        } else {
            return true;
        }
    }
    return false;
}

static void phrase_free(Phrase *phrase) {
    for (size_t i = 0; i < phrase->n; i++) {
        free(phrase->items[i].text);
        phrase_free(&phrase->items[i].body);
        VEC_FREE(&phrase->items[i].query);
    }
    VEC_FREE(phrase);
}

/* A .twl2 document is a sequence of
 *     grammar :: """{"rule": [{"condition": ..., "rhs": ...}, ...], ...}""";
 *     action NAME { template :: "..."; feedback :: "..."; grammar :: """..."""; }
 * where a later rule or action replaces an earlier one of the same name. */

enum { MAX_GRAMMAR_BYTES = 256 << 10 };

typedef struct {
    PhraseReader phrases;
    const char *at;
} DocumentReader;

static void skip_blanks(DocumentReader *reader) {
    for (;;) {
        reader->at += strspn(reader->at, " \t\r\n");
        if (*reader->at != '#') return;
        reader->at = strchrnul(reader->at, '\n');
    }
}

static bool accept_token(DocumentReader *reader, const char *token) {
    skip_blanks(reader);
    if (!text_starts_with(reader->at, token)) return false;
    reader->at += strlen(token);
    return true;
}

static bool expect_token(DocumentReader *reader, const char *token) {
    return accept_token(reader, token) || error_set(reader->phrases.err, "expected %s", token);
}

/* The text of `:: "...";`, for the caller to free. */
static bool read_value(DocumentReader *reader, Text *value, const char *quote) {
    if (!expect_token(reader, "::") || !expect_token(reader, quote)) return false;
    const char *end = strstr(reader->at, quote);
    if (!end) return error_set(reader->phrases.err, "%s is not closed", quote);
    text_add_bytes(value, reader->at, (size_t)(end - reader->at));
    reader->at = end + strlen(quote);
    return expect_token(reader, ";");
}

static void free_rule(GrammarRule *rule) {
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
    GrammarRule rule = {0};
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

static bool read_rules(DocumentReader *reader) {
    Error *err = reader->phrases.err;
    AUTO_FREE Text block = {0};
    AUTO_JSON cJSON *json = NULL;
    bool ok = read_value(reader, &block, "\"\"\"") &&
              (json_parse(&json, block.items, block.n, err) || error_wrap(err, "in the block")) &&
              (cJSON_IsObject(json) || error_set(err, "the block is not a JSON object"));
    for (const cJSON *rule = ok ? json->child : NULL; ok && rule; rule = rule->next)
        ok = read_rule(&reader->phrases, rule);
    return ok;
}

static bool read_phrase(DocumentReader *reader, Phrase *phrase, bool *is_given) {
    AUTO_FREE Text source = {0};
    bool ok = (!*is_given || error_set(reader->phrases.err, "a member is given twice")) &&
              read_value(reader, &source, "\"") &&
              phrase_read(&reader->phrases, phrase, source.items);
    *is_given = true;
    return ok;
}

static bool read_wording(DocumentReader *reader, Wording *wording) {
    bool has_command = false, has_feedback = false, ok = expect_token(reader, "{");
    while (ok && !accept_token(reader, "}")) {
        if (accept_token(reader, "template"))
            ok = read_phrase(reader, &wording->command, &has_command);
        else if (accept_token(reader, "feedback"))
            ok = read_phrase(reader, &wording->feedback, &has_feedback);
        else if (accept_token(reader, "grammar"))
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
static bool read_action(DocumentReader *reader) {
    skip_blanks(reader);
    const char *start = reader->at;
    while (isalnum((unsigned char)*reader->at) || (*reader->at && strchr("_/-", *reader->at)))
        reader->at++;
    AUTO_FREE char *name = text_fold(start, (size_t)(reader->at - start));
    Wording wording = {.is_defined = true};
    bool ok = read_wording(reader, &wording) || error_wrap(reader->phrases.err, "action %s", name);
    int action = names_find(&reader->phrases.world->action_names, name);
    Wording *kept = action < 0 ? &wording : &reader->phrases.grammar->wordings.items[action];
    free_wording(kept);
    *kept = wording;
    return ok;
}

static bool read_document(DocumentReader *reader) {
    const char *source = reader->at;
    bool ok = true;
    for (skip_blanks(reader); ok && *reader->at; skip_blanks(reader)) {
        const char *start = reader->at;
        if (accept_token(reader, "grammar"))
            ok = read_rules(reader);
        else if (accept_token(reader, "action"))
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
    DocumentReader reader = {.at = source};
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
