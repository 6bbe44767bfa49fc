#include "envs/alfworld/phrase.h"

#include "envs/alfworld/spaces.h"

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
static void mark_opaque(bool *is_opaque, const Action *action) {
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

void phrase_start(PhraseReader *reader, Grammar *grammar, const World *world, Error *err) {
    *reader = (PhraseReader){.grammar = grammar, .world = world, .err = err};
    for (size_t i = 0; i < world->actions.n; i++)
        mark_opaque(reader->is_opaque, &world->actions.items[i]);
}

int phrase_find_rule(PhraseReader *reader, const char *name) {
    int rule = names_add(&reader->grammar->rule_names, name);
    if ((size_t)rule == reader->grammar->rules.n) VEC_PUSH(&reader->grammar->rules, (Rule){0});
    return rule;
}

bool phrase_find_slot(PhraseReader *reader, uint8_t *slot, const char *name) {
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

static bool read_placeholder(PhraseReader *reader, const char **at, Pattern *pattern) {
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

static bool read_pattern(PhraseReader *reader, const char **at, Query *query) {
    Word name;
    Pattern pattern = {.predicate = IS_NEVER};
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

static bool read_query(PhraseReader *reader, const char **at, Query *query) {
    do {
        if (!read_pattern(reader, at, query)) return false;
    } while (accept(at, "&"));
    return true;
}

bool phrase_read_query(PhraseReader *reader, Query *query, const char *source) {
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
    VEC_PUSH(phrase, (Symbol){.kind = SYMBOL_TEXT, .text = take_bytes(at, n_bytes)});
}

/* From after the opening "#". */
static bool read_rule_name(PhraseReader *reader, const char **at, Phrase *phrase) {
    size_t n_bytes = strspn(*at, WORD_BYTES "()/!<>- ,.");
    if (n_bytes == 0 || (*at)[n_bytes] != '#') return unsupported(reader, *at - 1, "#rule#");
    char *name = take_bytes(at, n_bytes);
    VEC_PUSH(phrase, (Symbol){.kind = SYMBOL_RULE, .index = phrase_find_rule(reader, name)});
    free(name);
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
        VEC_PUSH(phrase, (Symbol){.kind = (SymbolKind)(SYMBOL_NAME + i), .index = slot});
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
    VEC_PUSH(phrase, (Symbol){.kind = kind});
    Symbol *symbol = &VEC_LAST(phrase);
    bool is_rule = **at == '#';
    *at += is_rule;
    return (is_rule ? read_rule_name : read_expression)(reader, at, &symbol->body) &&
           (!accept(at, "|") || read_query(reader, at, &symbol->query)) &&
           expect(reader, at, kind == SYMBOL_LIST ? "}]" : "}");
}

/* TextWorld drops a phrase's leading spaces, the quotes around text, and everything from a stray
 * one of NOT_LITERAL on. The official grammar relies on the first and the last. */
bool phrase_read(PhraseReader *reader, Phrase *phrase, const char *source) {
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

void phrase_free(Phrase *phrase) {
    for (size_t i = 0; i < phrase->n; i++) {
        free(phrase->items[i].text);
        phrase_free(&phrase->items[i].body);
        VEC_FREE(&phrase->items[i].query);
    }
    VEC_FREE(phrase);
}
