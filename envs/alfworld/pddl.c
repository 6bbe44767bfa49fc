#include "envs/alfworld/pddl.h"

#include "envs/alfworld/matcher.h"

/* S-expressions */

#define SPACES " \t\r\n\f\v"

typedef struct {
    const char *start, *end;
    int line;
} PddlToken;

static bool next_token(PddlToken *token) {
    const char *at = token->end;
    for (;; at++) {
        if (*at == ';') at = strchrnul(at, '\n');
        if (*at != ' ' && (*at < '\t' || *at > '\r')) break;
        token->line += *at == '\n';
    }
    if (!*at) return false;
    token->start = at;
    token->end = at + 1 + (*at == '(' || *at == ')' ? 0 : strcspn(at + 1, SPACES "();?"));
    return true;
}

/* Gives the end of the copy. */
static char *copy_word(char *word, PddlToken token) {
    for (const char *at = token.start; at < token.end; at++)
        *word++ = (char)(*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at);
    *word = '\0';
    return word + 1;
}

static bool build(Sexpr *nodes, char *words, const char *source, Error *err) {
    const Sexpr *root = NULL;
    const Sexpr **links[SEXPR_MAX_DEPTH + 1] = {&root}; /* where each open list's next item goes */
    int depth = 0;
    PddlToken token = {.end = source, .line = 1};
    while (next_token(&token)) {
        if (depth == 0 && root) return sexpr_error(err, &token, "text after the last \")\"");
        if (depth == 0 && *token.start != '(') return sexpr_error(err, &token, "expected \"(\"");
        if (*token.start == ')') {
            depth--;
            continue;
        }
        Sexpr *node = nodes++;
        node->line = token.line;
        *links[depth] = node;
        links[depth] = &node->next;
        if (*token.start != '(') {
            node->word = words;
            words = copy_word(words, token);
        } else if (depth < SEXPR_MAX_DEPTH) {
            links[++depth] = &node->first;
        } else {
            return sexpr_error(err, node, "lists nest deeper than %d", SEXPR_MAX_DEPTH);
        }
    }
    if (!root) return error_set(err, "it is empty");
    return depth == 0 || sexpr_error(err, &token, "a \")\" is missing");
}

bool sexpr_read(Sexpr **out, const char *source, Error *err) {
    *out = NULL;
    size_t n_nodes = 0, n_bytes = 0;
    for (PddlToken token = {.end = source}; next_token(&token);) {
        n_nodes += *token.start != ')';
        n_bytes += (size_t)(token.end - token.start) + 1;
    }
    if (n_nodes > SEXPR_MAX_NODES)
        return error_set(err, "more than %d words and lists", SEXPR_MAX_NODES);
    Sexpr *nodes = NEW_ARRAY(Sexpr, n_nodes + n_bytes / sizeof(Sexpr) + 1);
    if (build(nodes, (char *)(nodes + n_nodes), source, err))
        *out = nodes;
    else
        free(nodes);
    return *out != NULL;
}

const char *sexpr_head(const Sexpr *list) {
    return list && list->first && list->first->word ? list->first->word : "";
}

bool sexpr_is(const Sexpr *node, const char *word) {
    return node && node->word && text_equal(node->word, word);
}

size_t sexpr_length(const Sexpr *list) {
    size_t n_items = 0;
    for (const Sexpr *item = list->first; item; item = item->next) n_items++;
    return n_items;
}

/* Conditions and effects */

enum { MAX_PARTS = 512 }; /* of one action or goal */

typedef struct {
    const World *world;
    Error *err;
    Condition *condition;
    const char *names[MAX_VARIABLES]; /* NULL once a variable is out of scope */
    int n_parts;
} FormulaReader;

bool formula_read_typed(TypedWords *out, const Sexpr *first, Error *err) {
    size_t n_typed = out->n;
    for (const Sexpr *node = first; node; node = node->next) {
        if (!node->word) return sexpr_error(err, node, "expected a name, not a list");
        if (!sexpr_is(node, "-")) {
            VEC_PUSH(out, (TypedWord){node, "object"});
            continue;
        }
        if (!node->next || !node->next->word)
            return sexpr_error(err, node, "expected the name of one type after \"-\"");
        node = node->next;
        while (n_typed < out->n) out->items[n_typed++].type = node->word;
    }
    return true;
}

static bool push(FormulaReader *reader, Literals *literals, Literal literal, const Sexpr *node) {
    if (literals->n == MAX_LITERALS)
        return sexpr_error(reader->err, node, "more than %d literals together", MAX_LITERALS);
    literals->items[literals->n++] = literal;
    return true;
}

static bool require(FormulaReader *reader, Literal literal, const Sexpr *node) {
    for (size_t i = 0; i < reader->condition->clauses.n; i++)
        if (!push(reader, &reader->condition->clauses.items[i], literal, node)) return false;
    return true;
}

static bool declare(FormulaReader *reader, TypedWord variable) {
    Condition *condition = reader->condition;
    const Sexpr *node = variable.node;
    if (node->word[0] != '?')
        return sexpr_error(reader->err, node, "\"%s\" is not a variable", node->word);
    if (condition->n_variables == MAX_VARIABLES)
        return sexpr_error(reader->err, node, "more than %d variables", MAX_VARIABLES);
    int index = condition->n_variables++;
    reader->names[index] = node->word;
    /* The official domain has a type "location,". That is why only a held object is examinable. */
    condition->types[index] = names_find(&reader->world->types, variable.type);
    return require(reader, (Literal){IS_OF_ITS_TYPE, 1, false, {{true, (uint16_t)index}}}, node);
}

static bool declare_all(FormulaReader *reader, const Sexpr *list) {
    if (list->word) return sexpr_error(reader->err, list, "expected a list of variables");
    AUTO_FREE TypedWords variables = {0};
    bool ok = formula_read_typed(&variables, list->first, reader->err);
    for (size_t i = 0; ok && i < variables.n; i++) ok = declare(reader, variables.items[i]);
    return ok;
}

static bool read_term(FormulaReader *reader, PddlTerm *term, const Sexpr *node, bool must_exist) {
    if (!node->word) return sexpr_error(reader->err, node, "expected a name, not a list");
    if (node->word[0] != '?') {
        int entity = names_find(&reader->world->entity_ids, node->word);
        *term = (PddlTerm){false, (uint16_t)(entity < 0 ? MAX_ENTITIES : entity)};
        if (entity >= 0 || !must_exist) return true;
    }
    for (int i = reader->condition->n_variables - 1; i >= 0; i--) {
        if (!reader->names[i] || !text_equal(reader->names[i], node->word)) continue;
        *term = (PddlTerm){true, (uint16_t)i};
        return true;
    }
    return sexpr_error(reader->err, node, "\"%s\" is not declared", node->word);
}

static bool read_literal(FormulaReader *reader, Literal *literal, const Sexpr *node,
                         bool is_effect) {
    *literal = (Literal){.is_negated = text_equal(sexpr_head(node), "not")};
    if (literal->is_negated && sexpr_length(node) == 2) node = node->first->next;
    const char *name = sexpr_head(node);
    bool is_same = !is_effect && text_equal(name, "=");
    int predicate = is_same ? IS_SAME : names_find(&reader->world->predicates, name);
    if (predicate < 0)
        return sexpr_error(reader->err, node,
                           "\"%s\" is neither a predicate nor supported in this place",
                           node->word ? node->word : name);
    literal->predicate = (uint16_t)predicate;
    literal->n_terms = is_same ? 2 : reader->world->arities[predicate];
    if (sexpr_length(node) != literal->n_terms + 1U)
        return sexpr_error(reader->err, node, "%s takes %d arguments", name, literal->n_terms);
    PddlTerm *term = literal->terms;
    for (const Sexpr *item = node->first->next; item; item = item->next)
        if (!read_term(reader, term++, item, is_same || is_effect)) return false;
    return true;
}

static bool count_part(FormulaReader *reader, const Sexpr *node) {
    return ++reader->n_parts <= MAX_PARTS ||
           sexpr_error(reader->err, node, "a formula has more than %d parts", MAX_PARTS);
}

static bool conjoin(FormulaReader *reader, const Sexpr *node);

static bool conjoin_or(FormulaReader *reader, const Sexpr *node) {
    __typeof__(reader->condition->clauses) *clauses = &reader->condition->clauses;
    __typeof__(*clauses) before = *clauses, after = {0};
    bool ok = true;
    for (const Sexpr *branch = node->first->next; ok && branch; branch = branch->next) {
        *clauses = (__typeof__(before)){0};
        for (size_t i = 0; i < before.n; i++) VEC_PUSH(clauses, before.items[i]);
        ok = conjoin(reader, branch);
        for (size_t i = 0; i < clauses->n; i++) VEC_PUSH(&after, clauses->items[i]);
        VEC_FREE(clauses);
        if (ok && after.n > MAX_CLAUSES)
            ok = sexpr_error(reader->err, node, "more than %d alternatives", MAX_CLAUSES);
    }
    VEC_FREE(&before);
    *clauses = after;
    return ok;
}

static bool conjoin_exists(FormulaReader *reader, const Sexpr *node) {
    if (sexpr_length(node) != 3)
        return sexpr_error(reader->err, node, "expected (exists (variables) condition)");
    int first = reader->condition->n_variables;
    bool ok = declare_all(reader, node->first->next) && conjoin(reader, node->first->next->next);
    for (int i = first; i < reader->condition->n_variables; i++) reader->names[i] = NULL;
    return ok;
}

/* Adds a condition to every clause so far. */
static bool conjoin(FormulaReader *reader, const Sexpr *node) {
    const char *head = sexpr_head(node);
    if (!count_part(reader, node)) return false;
    if (!node->word && !node->first) return true;
    if (text_equal(head, "or")) return conjoin_or(reader, node);
    if (text_equal(head, "exists")) return conjoin_exists(reader, node);
    if (text_equal(head, "and")) {
        for (const Sexpr *part = node->first->next; part; part = part->next)
            if (!conjoin(reader, part)) return false;
        return true;
    }
    Literal literal;
    return read_literal(reader, &literal, node, false) && require(reader, literal, node);
}

/* The first `n_given` variables will have values before the search starts. */
static bool read_condition(FormulaReader *reader, const Sexpr *node, int n_given) {
    if (node && !conjoin(reader, node)) return false;
    for (size_t i = 0; i < reader->condition->clauses.n; i++)
        matcher_plan(&reader->condition->clauses.items[i], &reader->world->start, n_given);
    return true;
}

static bool read_effects(FormulaReader *reader, PddlAction *action, Literals *effects,
                         const Sexpr *node);

static bool read_when(FormulaReader *reader, PddlAction *action, const Sexpr *node) {
    if (sexpr_length(node) != 3)
        return sexpr_error(reader->err, node, "expected (when condition effect)");
    int n_parameters = (int)action->parameters.list.n;
    VEC_PUSH(&action->whens, (When){.condition.n_variables = n_parameters});
    When *when = &VEC_LAST(&action->whens);
    memcpy(when->condition.types, action->precondition.types, sizeof when->condition.types);
    VEC_PUSH(&when->condition.clauses, (Literals){0});
    reader->condition = &when->condition;
    bool ok = read_condition(reader, node->first->next, n_parameters) &&
              read_effects(reader, action, &when->effects, node->first->next->next);
    reader->condition = &action->precondition;
    return ok;
}

static bool read_effects(FormulaReader *reader, PddlAction *action, Literals *effects,
                         const Sexpr *node) {
    const char *head = sexpr_head(node);
    if (!count_part(reader, node)) return false;
    if (text_equal(head, "increase") && text_equal(sexpr_head(node->first->next), "total-cost"))
        return true;
    if (text_equal(head, "when") && effects == &action->effects)
        return read_when(reader, action, node);
    if (text_equal(head, "and")) {
        for (const Sexpr *part = node->first->next; part; part = part->next)
            if (!read_effects(reader, action, effects, part)) return false;
        return true;
    }
    Literal literal;
    return read_literal(reader, &literal, node, true) && push(reader, effects, literal, node);
}

bool formula_read_goal(Condition *goal, const World *world, const Sexpr *node, Error *err) {
    VEC_PUSH(&goal->clauses, (Literals){0});
    return read_condition(&(FormulaReader){.world = world, .err = err, .condition = goal}, node, 0);
}

/* The value after `*key` if that is `name`, and then moves on to the next key. */
static const Sexpr *take_value(const Sexpr **key, const char *name) {
    const Sexpr *value = sexpr_is(*key, name) ? (*key)->next : NULL;
    if (value) *key = value->next;
    return value;
}

bool formula_read_action(PddlAction *action, const World *world, const Sexpr *first_key,
                         Error *err) {
    const Sexpr *key = first_key, *parameters = take_value(&key, ":parameters");
    const Sexpr *precondition = take_value(&key, ":precondition");
    const Sexpr *effect = take_value(&key, ":effect");
    if (key || !effect)
        return error_set(err, "expected :parameters, :precondition and :effect, in that order");

    FormulaReader reader = {.world = world, .err = err, .condition = &action->precondition};
    VEC_PUSH(&action->precondition.clauses, (Literals){0});
    if (parameters && !declare_all(&reader, parameters)) return false;
    for (int i = 0; parameters && i < action->precondition.n_variables; i++)
        if (names_add(&action->parameters, reader.names[i] + 1) != i)
            return sexpr_error(err, parameters, "%s is declared twice", reader.names[i]);
    return read_condition(&reader, precondition, 0) &&
           read_effects(&reader, action, &action->effects, effect);
}
