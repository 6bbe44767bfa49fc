#include "envs/alfworld/narrator.h"

enum { MAX_DEPTH = 32, MAX_TEXT_BYTES = 256 << 10, MAX_MATCHES = 4096 };

typedef struct {
    EntityId slots[MAX_SLOTS]; /* NO_ENTITY where unbound */
} SlotScope;
typedef VEC(SlotScope) SlotScopes;

typedef struct {
    const Narrator *narrator;
    const FactQuery *query;
    SlotScopes *matches; /* NULL to stop at the first */
    bool is_found, has_failed;
} QuerySearch;

static bool spend(const Narrator *narrator, long work) {
    return (*narrator->state.work_left -= work) >= 0 ||
           error_set(narrator->err, "a turn takes more work than the limit allows");
}

/* TextWorld takes an entity that stands in for another type as two, and lists it out of order. */
static bool check_type(const Narrator *narrator, EntityId entity, int type) {
    const World *world = narrator->state.world;
    int own = world->entities.items[entity].type;
    return own == type ||
           error_set(narrator->err, "using %s, of type %s, as of type %s is not supported",
                     world->entity_ids.list.items[entity], world->types.list.items[own],
                     world->types.list.items[type]);
}

/* Unlike PDDL's variables, two slots never take the same entity. */
static bool bind(QuerySearch *search, SlotScope *scope, int slot, int type, EntityId entity) {
    const Narrator *narrator = search->narrator;
    if (scope->slots[slot] != NO_ENTITY) return scope->slots[slot] == entity;
    if (type != TYPE_OBJECT && type != narrator->state.world->entities.items[entity].type)
        return false;
    for (size_t i = 0; i < narrator->grammar->slot_names.list.n; i++)
        if (scope->slots[i] == entity) return false;
    scope->slots[slot] = entity;
    search->has_failed |= !check_type(narrator, entity, type);
    return !search->has_failed;
}

/* The facts that may fit a pattern. */
static bool find_candidates(const Narrator *narrator, FactRange *out, const FactPattern *pattern,
                            const SlotScope *scope) {
    Fact prefix = fact_of(pattern->predicate);
    int n_leading = 0;
    for (int i = 0; i < pattern->n_slots; i++) {
        EntityId entity = scope->slots[pattern->slots[i]];
        if (entity == NO_ENTITY) continue;
        if (!check_type(narrator, entity, pattern->types[i])) return false;
        if (n_leading == i) prefix = fact_with(prefix, n_leading++, entity);
    }
    *out = facts_starting(narrator->state.facts, prefix, n_leading);
    return spend(narrator, 1 + out->end - out->begin);
}

static void keep_match(QuerySearch *search, const SlotScope *scope) {
    search->is_found = true;
    if (!search->matches) return;
    VEC_PUSH(search->matches, *scope);
    if (search->matches->n <= MAX_MATCHES) return;
    error_write(search->narrator->err, "a query has more than %d matches", MAX_MATCHES);
    search->has_failed = true;
}

static void search_from(QuerySearch *search, size_t depth, const SlotScope *scope) {
    if (depth == search->query->n) {
        keep_match(search, scope);
        return;
    }
    const FactPattern *pattern = &search->query->items[depth];
    FactRange range = {0};
    search->has_failed |= !find_candidates(search->narrator, &range, pattern, scope);
    for (const Fact *fact = range.begin; fact != range.end; fact++) {
        if (search->has_failed || (search->is_found && !search->matches)) return;
        SlotScope next = *scope;
        bool fits = true;
        for (int i = 0; fits && i < pattern->n_slots; i++)
            fits =
                bind(search, &next, pattern->slots[i], pattern->types[i], fact_argument(*fact, i));
        if (fits) search_from(search, depth + 1, &next);
    }
}

static bool say(const Narrator *narrator, Text *out, const Phrase *phrase, const SlotScope *scope,
                int depth);

static bool say_rule(const Narrator *narrator, Text *out, int index, const SlotScope *scope,
                     int depth) {
    const GrammarRule *rule = &narrator->grammar->rules.items[index];
    const char *name = narrator->grammar->rule_names.list.items[index];
    if (depth > MAX_DEPTH)
        return error_set(narrator->err, "rules nest deeper than %d at \"%s\"", MAX_DEPTH, name);
    for (size_t i = 0; i < rule->n; i++) {
        QuerySearch search = {.narrator = narrator, .query = &rule->items[i].condition};
        search_from(&search, 0, scope);
        if (search.has_failed) return false;
        if (search.is_found) return say(narrator, out, &rule->items[i].phrase, scope, depth + 1);
    }
    return error_set(narrator->err, "rule \"%s\" %s", name,
                     rule->n ? "has no alternative that applies" : "is not defined");
}

static bool say_each(const Narrator *narrator, Text *out, const PhraseSymbol *symbol,
                     const SlotScope *scope, int depth) {
    if (symbol->query.n == 0) return say(narrator, out, &symbol->body, scope, depth);
    AUTO_FREE SlotScopes matches = {0};
    QuerySearch search = {.narrator = narrator, .query = &symbol->query, .matches = &matches};
    search_from(&search, 0, scope);
    bool ok = !search.has_failed, is_list = symbol->kind == SYMBOL_LIST;
    if (ok && is_list && matches.n == 0)
        ok = say_rule(narrator, out, RULE_LIST_EMPTY, scope, depth);
    for (size_t i = 0; ok && i < matches.n; i++) {
        int separator = i + 1 == matches.n ? RULE_LIST_LAST_SEPARATOR : RULE_LIST_SEPARATOR;
        ok = (!is_list || i == 0 || say_rule(narrator, out, separator, scope, depth)) &&
             say(narrator, out, &symbol->body, &matches.items[i], depth);
    }
    return ok;
}

static bool say_text(const Narrator *narrator, Text *out, const char *text) {
    text_add(out, text);
    return out->n <= MAX_TEXT_BYTES ||
           error_set(narrator->err, "a turn has more than %d bytes of text", MAX_TEXT_BYTES);
}

static bool say_field(const Narrator *narrator, Text *out, const PhraseSymbol *symbol,
                      EntityId entity) {
    const World *world = narrator->state.world;
    if (entity == NO_ENTITY)
        return error_set(narrator->err, "the grammar's variable \"%s\" has no value",
                         narrator->grammar->slot_names.list.items[symbol->index]);
    const char *id = world->entity_ids.list.items[entity];
    const char *name = world->entities.items[entity].name;
    if (!name) return error_set(narrator->err, "%s has no name, as no initial fact has it", id);
    const char *fields[] = {name, id, "a", "the"};
    return say_text(narrator, out, fields[symbol->kind - SYMBOL_NAME]);
}

static bool say(const Narrator *narrator, Text *out, const Phrase *phrase, const SlotScope *scope,
                int depth) {
    bool ok = spend(narrator, 1 + (long)phrase->n);
    for (size_t i = 0; ok && i < phrase->n; i++) {
        const PhraseSymbol *symbol = &phrase->items[i];
        if (symbol->kind == SYMBOL_TEXT)
            ok = say_text(narrator, out, symbol->text);
        else if (symbol->kind == SYMBOL_RULE)
            ok = say_rule(narrator, out, symbol->index, scope, depth);
        else if (symbol->kind == SYMBOL_EACH || symbol->kind == SYMBOL_LIST)
            ok = say_each(narrator, out, symbol, scope, depth);
        else
            ok = say_field(narrator, out, symbol, scope->slots[symbol->index]);
    }
    return ok;
}

static SlotScope empty_scope(void) {
    SlotScope scope;
    for (int i = 0; i < MAX_SLOTS; i++) scope.slots[i] = NO_ENTITY;
    return scope;
}

static bool say_of_action(const Narrator *narrator, Text *out, const Phrase *phrase, int index,
                          const Assignment *arguments) {
    const PddlAction *action = &narrator->state.world->actions.items[index];
    SlotScope scope = empty_scope();
    for (size_t i = 0; i < action->parameters.list.n; i++) {
        if (!check_type(narrator, arguments->values[i], action->precondition.types[i]))
            return false;
        scope.slots[narrator->grammar->wordings.items[index].slots[i]] = arguments->values[i];
    }
    return say_text(narrator, out, "") && say(narrator, out, phrase, &scope, 0);
}

bool narrator_intro(const Narrator *narrator, Text *out) {
    SlotScope scope = empty_scope();
    return say_text(narrator, out, "") && say_rule(narrator, out, RULE_INTRO, &scope, 0);
}

bool narrator_command(const Narrator *narrator, Text *out, int action,
                      const Assignment *arguments) {
    const Wording *wording = &narrator->grammar->wordings.items[action];
    return say_of_action(narrator, out, &wording->command, action, arguments);
}

bool narrator_feedback(const Narrator *narrator, Text *out, int action,
                       const Assignment *arguments) {
    const Wording *wording = &narrator->grammar->wordings.items[action];
    return say_of_action(narrator, out, &wording->feedback, action, arguments);
}
