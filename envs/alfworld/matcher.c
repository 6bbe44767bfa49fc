#include "envs/alfworld/matcher.h"

enum { COST_ENUMERATION = 1 << 24, COST_NOT_YET = 1 << 25 };

static unsigned variables_of(const Literal *literal) {
    unsigned variables = 0;
    for (int i = 0; i < literal->n_terms; i++)
        if (literal->terms[i].is_variable) variables |= 1U << literal->terms[i].index;
    return variables;
}

/* A guess at the number of matches. Tests, which bind nothing, are free. */
static long cost_of(const Literal *literal, const Facts *facts, unsigned bound) {
    unsigned variables = variables_of(literal);
    if (!(variables & ~bound)) return 0;
    if (literal->predicate == IS_OF_ITS_TYPE) return COST_ENUMERATION;
    if (literal->is_negated || literal->predicate == IS_SAME) return COST_NOT_YET;
    FactRange all = facts_starting(facts, fact_of(literal->predicate), 0);
    bool is_narrowed = __builtin_popcount(variables & ~bound) < literal->n_terms;
    return 1 + (all.end - all.begin) / (is_narrowed ? 16 : 1);
}

void matcher_plan(Literals *clause, const Facts *facts, int n_given) {
    Literals left = *clause;
    unsigned bound = (1U << n_given) - 1;
    for (clause->n = 0; left.n > 0;) {
        int best = 0;
        long best_cost = COST_NOT_YET;
        for (int i = 0; i < left.n; i++) {
            long cost = cost_of(&left.items[i], facts, bound);
            if (cost < best_cost) best = i, best_cost = cost;
        }
        Literal next = left.items[best];
        left.items[best] = left.items[--left.n];
        /* A type is checked when its variable is bound. */
        if (next.predicate != IS_OF_ITS_TYPE || best_cost > 0) clause->items[clause->n++] = next;
        bound |= variables_of(&next);
    }
}

Assignment matcher_unbound(void) {
    Assignment binding;
    for (int i = 0; i < MAX_VARIABLES; i++) binding.values[i] = NO_ENTITY;
    return binding;
}

static EntityId value_of(PddlTerm term, const Assignment *binding) {
    return term.is_variable ? binding->values[term.index] : term.index;
}

Fact matcher_ground(const Literal *literal, const Assignment *binding) {
    Fact fact = fact_of(literal->predicate);
    for (int i = 0; i < literal->n_terms; i++)
        fact = fact_with(fact, i, value_of(literal->terms[i], binding));
    return fact;
}

typedef struct {
    const Matcher *matcher;
    const Condition *condition;
    const Literals *clause;
    MatchVisitor *visit;
    void *user;
} ClauseSearch;

static bool bind(const ClauseSearch *search, Assignment *binding, PddlTerm term, EntityId entity) {
    EntityId value = value_of(term, binding);
    if (value != NO_ENTITY) return value == entity;
    int type = search->condition->types[term.index];
    binding->values[term.index] = entity;
    return type == TYPE_OBJECT || type == search->matcher->world->entities.items[entity].type;
}

static bool search_from(const ClauseSearch *search, int depth, const Assignment *binding);

static bool try_entities(const ClauseSearch *search, int depth, const Assignment *binding) {
    PddlTerm term = search->clause->items[depth].terms[0];
    size_t n_entities = search->matcher->world->entities.n;
    *search->matcher->work_left -= (long)n_entities;
    for (size_t entity = 0; entity < n_entities; entity++) {
        Assignment next = *binding;
        if (bind(search, &next, term, (EntityId)entity) && !search_from(search, depth + 1, &next))
            return false;
    }
    return true;
}

static bool try_facts(const ClauseSearch *search, int depth, const Assignment *binding,
                      FactRange range) {
    const Literal *literal = &search->clause->items[depth];
    *search->matcher->work_left -= range.end - range.begin;
    for (const Fact *fact = range.begin; fact < range.end; fact++) {
        Assignment next = *binding;
        bool fits = true;
        for (int i = 0; fits && i < literal->n_terms; i++)
            fits = bind(search, &next, literal->terms[i], fact_argument(*fact, i));
        if (fits && !search_from(search, depth + 1, &next)) return false;
    }
    return true;
}

static bool search_from(const ClauseSearch *search, int depth, const Assignment *binding) {
    if (--*search->matcher->work_left < 0) return false;
    if (depth == search->clause->n) return search->visit(search->user, search->clause, binding);
    const Literal *literal = &search->clause->items[depth];
    if (literal->predicate == IS_OF_ITS_TYPE) return try_entities(search, depth, binding);

    const Facts *facts = search->matcher->facts;
    Fact fact = fact_of(literal->predicate);
    for (int i = 0; i < literal->n_terms; i++) {
        EntityId value = value_of(literal->terms[i], binding);
        if (value == NO_ENTITY)
            return try_facts(search, depth, binding, facts_starting(facts, fact, i));
        fact = fact_with(fact, i, value);
    }
    bool is_true = literal->predicate == IS_SAME ? fact_argument(fact, 0) == fact_argument(fact, 1)
                                                 : facts_have(facts, fact);
    return is_true == literal->is_negated || search_from(search, depth + 1, binding);
}

bool matcher_each(const Matcher *matcher, const Condition *condition, Assignment given,
                  MatchVisitor *visit, void *user) {
    for (size_t i = 0; i < condition->clauses.n; i++) {
        ClauseSearch search = {matcher, condition, &condition->clauses.items[i], visit, user};
        if (!search_from(&search, 0, &given)) return false;
    }
    return true;
}

static bool stop(void *user, const Literals *clause, const Assignment *binding) {
    (void)user, (void)clause, (void)binding;
    return false;
}

bool matcher_holds(const Matcher *matcher, const Condition *condition, Assignment given) {
    return !matcher_each(matcher, condition, given, stop, NULL);
}
