#include "envs/alfworld/world.h"

#include "envs/alfworld/pddl.h"

/* Names */

int names_find(const NameTable *names, const char *name) {
    return (int)string_map_get(&names->numbers, name, strlen(name));
}

int names_add(NameTable *names, const char *name) {
    size_t number = string_map_number(&names->numbers, name, strlen(name));
    if (number == names->list.n) strings_add(&names->list, name);
    return (int)number;
}

void names_free(NameTable *names) {
    strings_free(&names->list);
    string_map_free(&names->numbers);
}

/* Facts */

/* Makes a set of facts that were pushed in any order. */
static void facts_sort(Facts *facts) {
    VEC_RESERVE(facts, 1); /* from here on, `items` is not NULL */
    VEC_SORT(facts, compare_uint64);
    size_t n_kept = 0;
    for (size_t i = 0; i < facts->n; i++)
        if (n_kept == 0 || facts->items[i] != facts->items[n_kept - 1])
            facts->items[n_kept++] = facts->items[i];
    facts->n = n_kept;
}

void facts_copy(Facts *to, const Facts *from) {
    VEC_RESERVE(to, from->n);
    memcpy(to->items, from->items, from->n * sizeof(Fact));
    to->n = from->n;
}

bool facts_equal(const Facts *a, const Facts *b) {
    return a->n == b->n && memcmp(a->items, b->items, a->n * sizeof(Fact)) == 0;
}

static size_t count_below(const Facts *facts, Fact fact) {
    if (facts->n == 0) return 0;
    const Fact *low = facts->items;
    for (size_t n = facts->n; n > 1; n -= n / 2) low += low[n / 2 - 1] < fact ? n / 2 : 0;
    return (size_t)(low - facts->items) + (*low < fact);
}

bool facts_have(const Facts *facts, Fact fact) {
    size_t at = count_below(facts, fact);
    return at < facts->n && facts->items[at] == fact;
}

void facts_set(Facts *facts, Fact fact, bool is_true) {
    size_t at = count_below(facts, fact);
    if (is_true == (at < facts->n && facts->items[at] == fact)) return;
    VEC_RESERVE(facts, facts->n + 1);
    Fact *place = facts->items + at;
    if (is_true) {
        memmove(place + 1, place, (facts->n++ - at) * sizeof(Fact));
        *place = fact;
    } else {
        memmove(place, place + 1, (--facts->n - at) * sizeof(Fact));
    }
}

FactRange facts_starting(const Facts *facts, Fact prefix, int n_arguments) {
    Fact next = prefix + ((Fact)1 << (48 - 16 * n_arguments));
    return (FactRange){facts->items + count_below(facts, prefix),
                       facts->items + count_below(facts, next)};
}

/* Display names: from mug_bar__minus_01_dot_5... to "mug 2" */

/* ALFWorld unescapes these when it names an entity, but not when it counts its kind. */
static bool has_escape(const char *noun) {
    static const char *const ESCAPES[] = {"_minus_", "_plus_", "_dot_", "_comma_"};
    for (size_t i = 0; i < COUNT_OF(ESCAPES); i++)
        if (strstr(noun, ESCAPES[i])) return true;
    return false;
}

/* The noun is what comes before the first "_bar_". An id with none gets a space and no number. */
static char *next_name(StringMap *counts, const char *id) {
    const char *bar = strstr(id, "_bar_");
    if (!bar) return text_format("%s ", id);
    Text name = {0};
    text_add_bytes(&name, id, (size_t)(bar - id));
    if (strstr(id, "basin")) text_add(&name, "basin");
    int64_t n_before = string_map_get(counts, name.items, name.n), number = MAX(n_before, 0) + 1;
    string_map_put(counts, name.items, name.n, number);
    text_addf(&name, " %d", (int)number);
    return text_take(&name);
}

/* Names the entities that a fact mentions. The others do not count in the numbering. */
static bool display_names_assign(World *world, const bool *is_mentioned, Error *err) {
    AUTO(string_map_free) StringMap counts = {0};
    bool ok = true;
    for (size_t i = world->entities.n; ok && i-- > 0;) { /* a noun's last id is its number 1 */
        if (!is_mentioned[i]) continue;
        const char *id = world->entity_ids.list.items[i];
        world->entities.items[i].name = next_name(&counts, id);
        if (has_escape(world->entities.items[i].name))
            ok = error_set(err, "%s: an escape before the first _bar_ is not supported", id);
    }
    return ok;
}

/* The domain and the problem */

static const char *const DOMAIN_SECTIONS[] = {
    "domain", ":requirements", ":types", ":predicates", ":functions", ":action", NULL};
static const char *const PROBLEM_SECTIONS[] = {"problem", ":domain", ":requirements", ":objects",
                                               ":init",   ":goal",   ":metric",       NULL};

static const Sexpr *find_section(const Sexpr *definition, const char *name) {
    const Sexpr *section = definition->first->next;
    while (section && !text_equal(sexpr_head(section), name)) section = section->next;
    return section;
}

/* The first item after a section's name, or NULL. */
static const Sexpr *items_of(const Sexpr *definition, const char *name) {
    const Sexpr *section = find_section(definition, name);
    return section ? section->first->next : NULL;
}

static bool read_definition(Sexpr **out, const char *source, const char *const *known, Error *err) {
    if (!sexpr_read(out, source, err)) return false;
    if (!text_equal(sexpr_head(*out), "define")) return sexpr_error(err, *out, "expected (define");
    unsigned seen = 0;
    for (const Sexpr *section = (*out)->first->next; section; section = section->next) {
        const char *name = sexpr_head(section);
        int i = 0;
        while (known[i] && !text_equal(known[i], name)) i++;
        if (!known[i]) return sexpr_error(err, section, "section \"%s\" is not supported", name);
        if (seen >> i & 1 && !text_equal(name, ":action"))
            return sexpr_error(err, section, "a second \"%s\" section", name);
        seen |= 1U << i;
    }
    return true;
}

static bool read_types(World *world, const Sexpr *first, Error *err) {
    names_add(&world->types, "object");
    for (const Sexpr *node = first; node; node = node->next) {
        if (!node->word || sexpr_is(node, "-"))
            return sexpr_error(err, node, "subtypes are not supported");
        if (names_add(&world->types, node->word) == MAX_TYPES)
            return sexpr_error(err, node, "more than %d types", MAX_TYPES);
    }
    return true;
}

static bool find_predicate(int *out, World *world, const Sexpr *atom, size_t arity, Error *err) {
    const char *name = sexpr_head(atom);
    size_t n_known = world->predicates.list.n;
    *out = names_add(&world->predicates, name);
    if ((size_t)*out < n_known)
        return world->arities[*out] == arity ||
               sexpr_error(err, atom, "%s takes %d arguments", name, world->arities[*out]);
    if (!*name || text_equal(name, "not") || text_starts_with(name, "not_"))
        return sexpr_error(err, atom, "\"%s\" is not supported as a predicate", name);
    if (*out == MAX_PREDICATES)
        return sexpr_error(err, atom, "more than %d predicates", MAX_PREDICATES);
    if (arity > MAX_ARITY)
        return sexpr_error(err, atom, "%s has more than %d arguments", name, MAX_ARITY);
    world->arities[*out] = (uint8_t)arity;
    return true;
}

static bool read_predicates(World *world, const Sexpr *first, Error *err) {
    bool ok = true;
    for (const Sexpr *node = first; ok && node; node = node->next) {
        AUTO_FREE TypedWords arguments = {0};
        int predicate = 0;
        ok = formula_read_typed(&arguments, node->first ? node->first->next : NULL, err) &&
             find_predicate(&predicate, world, node, arguments.n, err);
    }
    return ok;
}

static bool add_entity(World *world, TypedWord entity, Error *err) {
    const Sexpr *node = entity.node;
    size_t n_bytes = strspn(node->word, "abcdefghijklmnopqrstuvwxyz0123456789_-.");
    if (node->word[n_bytes] || n_bytes > MAX_NAME_BYTES)
        return sexpr_error(err, node, "an id is up to %d of a-z, 0-9 and _-. unlike \"%s\"",
                           MAX_NAME_BYTES, node->word);
    int type = names_find(&world->types, entity.type);
    if (type < 0) return sexpr_error(err, node, "type \"%s\" is not declared", entity.type);
    if ((size_t)names_add(&world->entity_ids, node->word) < world->entities.n)
        return sexpr_error(err, node, "%s is declared twice", node->word);
    VEC_PUSH(&world->entities, (Entity){.type = type});
    return true;
}

static int compare_words(const void *a, const void *b) {
    return strcmp(((const TypedWord *)a)->node->word, ((const TypedWord *)b)->node->word);
}

static bool read_entities(World *world, const Sexpr *first, Error *err) {
    AUTO_FREE TypedWords entities = {0};
    bool ok = formula_read_typed(&entities, first, err) &&
              (entities.n <= MAX_ENTITIES || error_set(err, "more than %d objects", MAX_ENTITIES));
    if (ok) VEC_SORT(&entities, compare_words);
    for (size_t i = 0; ok && i < entities.n; i++) ok = add_entity(world, entities.items[i], err);
    return ok;
}

/* A cost or a distance, which play does not use. */
static bool check_assignment(const Sexpr *node, Error *err) {
    const char *value = sexpr_length(node) == 3 ? node->first->next->next->word : NULL;
    return (value && !value[strspn(value, "0123456789")]) ||
           sexpr_error(err, node, "only whole numbers can be assigned");
}

static bool read_fact(World *world, const Sexpr *node, bool *is_mentioned, Error *err) {
    if (!node->first) return sexpr_error(err, node, "expected a fact");
    if (sexpr_is(node->first, "=")) return check_assignment(node, err);
    int predicate = 0, place = 0;
    if (!find_predicate(&predicate, world, node, sexpr_length(node) - 1, err)) return false;
    Fact fact = fact_of(predicate);
    for (const Sexpr *item = node->first->next; item; item = item->next) {
        if (!item->word) return sexpr_error(err, item, "expected a name, not a list");
        int entity = names_find(&world->entity_ids, item->word);
        if (entity < 0) return sexpr_error(err, item, "\"%s\" is not declared", item->word);
        fact = fact_with(fact, place++, (EntityId)entity);
        is_mentioned[entity] = true;
    }
    VEC_PUSH(&world->start, fact);
    return true;
}

static bool read_problem(World *world, const Sexpr *problem, Error *err) {
    const Sexpr *goal = items_of(problem, ":goal");
    if (!goal || goal->next) return error_set(err, "expected a :goal with one condition");
    if (!read_entities(world, items_of(problem, ":objects"), err)) return false;
    bool *is_mentioned = NEW_ARRAY(bool, world->entities.n), ok = true;
    for (const Sexpr *node = items_of(problem, ":init"); ok && node; node = node->next)
        ok = read_fact(world, node, is_mentioned, err);
    facts_sort(&world->start);
    ok = ok && display_names_assign(world, is_mentioned, err) &&
         formula_read_goal(&world->goal, world, goal, err);
    free(is_mentioned);
    return ok;
}

static bool read_actions(World *world, const Sexpr *domain, Error *err) {
    for (const Sexpr *section = domain->first->next; section; section = section->next) {
        if (!sexpr_is(section->first, ":action")) continue;
        const Sexpr *name = section->first->next;
        if (!name || !name->word) return sexpr_error(err, section, "an action has no name");
        if (world->actions.n == MAX_ACTIONS)
            return sexpr_error(err, section, "more than %d actions", MAX_ACTIONS);
        if ((size_t)names_add(&world->action_names, name->word) < world->actions.n)
            return sexpr_error(err, section, "action %s is declared twice", name->word);
        VEC_PUSH(&world->actions, (PddlAction){0});
        if (!formula_read_action(&VEC_LAST(&world->actions), world, name->next, err))
            return error_wrap(err, "action %s", name->word);
    }
    return true;
}

static bool read_vocabulary(World *world, Sexpr **domain, const char *source, Error *err) {
    return read_definition(domain, source, DOMAIN_SECTIONS, err) &&
           read_types(world, items_of(*domain, ":types"), err) &&
           read_predicates(world, items_of(*domain, ":predicates"), err);
}

bool world_read(World *world, const char *domain, const char *problem, Error *err) {
    AUTO_FREE Sexpr *domain_tree = NULL, *problem_tree = NULL;
    /* The actions come last, as they name entities of the problem. */
    return (read_vocabulary(world, &domain_tree, domain, err) || error_wrap(err, "pddl_domain")) &&
           ((read_definition(&problem_tree, problem, PROBLEM_SECTIONS, err) &&
             read_problem(world, problem_tree, err)) ||
            error_wrap(err, "pddl_problem")) &&
           (read_actions(world, domain_tree, err) || error_wrap(err, "pddl_domain"));
}

static void free_action(PddlAction *action) {
    names_free(&action->parameters);
    VEC_FREE(&action->precondition.clauses);
    for (size_t i = 0; i < action->whens.n; i++)
        VEC_FREE(&action->whens.items[i].condition.clauses);
    VEC_FREE(&action->whens);
}

void world_free(World *world) {
    for (size_t i = 0; i < world->actions.n; i++) free_action(&world->actions.items[i]);
    for (size_t i = 0; i < world->entities.n; i++) free(world->entities.items[i].name);
    VEC_FREE(&world->actions);
    VEC_FREE(&world->entities);
    VEC_FREE(&world->start);
    VEC_FREE(&world->goal.clauses);
    names_free(&world->types);
    names_free(&world->predicates);
    names_free(&world->entity_ids);
    names_free(&world->action_names);
}
