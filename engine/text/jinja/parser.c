/* parser.c: from tokens to a tree, by recursive descent. */
#include "engine/text/jinja/syntax.h"

enum { MAX_NESTING = 64 };

/* From the loosest binding to the tightest. */
typedef enum {
    LEVEL_OR,
    LEVEL_AND,
    LEVEL_NOT,
    LEVEL_COMPARISON,
    LEVEL_SUM,
    LEVEL_CONCATENATION,
    LEVEL_PRODUCT,
    LEVEL_POWER,
    LEVEL_OPERAND
} Level;

typedef struct {
    JinjaRun *run;
    const JinjaToken *token; /* the next one */
    bool in_loop;
} Parser;

/* Nothing is next once the parse has failed, which ends the loops that accept. */
static bool is_kind(const Parser *parser, JinjaTokenKind kind) {
    return !parser->run->failed && parser->token->kind == kind;
}

static bool is_word(const JinjaToken *token, const char *word) {
    return (token->kind == JINJA_NAME || token->kind == JINJA_SIGN) &&
           slice_equal(token->text, word);
}

static bool is_next(const Parser *parser, const char *word) {
    return !parser->run->failed && is_word(parser->token, word);
}

static const JinjaToken *advance(Parser *parser) {
    parser->run->line = parser->token->line;
    return parser->token->kind == JINJA_END ? parser->token : parser->token++;
}

static bool accept(Parser *parser, const char *word) {
    return is_next(parser, word) && advance(parser);
}

static void fail_expecting(Parser *parser, const char *wanted) {
    Slice found = advance(parser)->text;
    jinja_fail(parser->run, "expected %s, not \"%.*s\"", wanted, JINJA_QUOTE(found));
}

static void expect(Parser *parser, const char *word) {
    if (!accept(parser, word)) fail_expecting(parser, word);
}

static void expect_close(Parser *parser) {
    if (is_kind(parser, JINJA_CLOSE))
        advance(parser);
    else
        fail_expecting(parser, "the end of the tag");
}

static Value expect_name(Parser *parser) {
    if (!is_kind(parser, JINJA_NAME)) fail_expecting(parser, "a name");
    return value_of_text(advance(parser)->text);
}

static JinjaNode *make(Parser *parser, JinjaNodeKind kind, JinjaNode *a, JinjaNode *b) {
    JinjaNode *node = jinja_allocate(parser->run, sizeof *node);
    *node = (JinjaNode){.kind = kind, .line = parser->run->line, .a = a, .b = b};
    return node;
}

static JinjaNode *make_leaf(Parser *parser, JinjaNodeKind kind, Value value) {
    JinjaNode *node = make(parser, kind, NULL, NULL);
    node->value = value;
    return node;
}

static JinjaNode *make_operator(Parser *parser, JinjaNode *left, JinjaOperator op,
                                JinjaNode *right) {
    JinjaNode *node = make(parser, NODE_OPERATOR, left, right);
    node->op = op;
    return node;
}

/* Expressions. */

typedef JinjaNode *Rule(Parser *parser);
static Rule parse_expression;

static JinjaNode *parse_nested(Parser *parser, Rule *rule) {
    JinjaNode *node =
        jinja_descend(parser->run) ? rule(parser) : make(parser, NODE_CONSTANT, NULL, NULL);
    parser->run->depth_left++;
    return node;
}

/* After an opening bracket: a chain of items with commas between them, and the closing bracket. */
static JinjaNode *parse_items(Parser *parser, Rule *item, const char *closer) {
    JinjaNode *first = NULL;
    for (JinjaNode **link = &first; !parser->run->failed && !accept(parser, closer);
         link = &(*link)->next) {
        *link = item(parser);
        if (!is_next(parser, closer)) expect(parser, ",");
    }
    return first;
}

/* One item, or a tuple if a comma follows it. */
static JinjaNode *parse_tuple(Parser *parser, Rule *item) {
    JinjaNode *first = item(parser);
    if (!is_next(parser, ",")) return first;
    for (JinjaNode *last = first; accept(parser, ",") && !is_next(parser, ")"); last = last->next)
        last->next = item(parser);
    JinjaNode *tuple = make(parser, NODE_LIST, first, NULL);
    tuple->value = (Value){.kind = VALUE_LIST, .subtype = SUBTYPE_TUPLE};
    return tuple;
}

static JinjaNode *parse_member(Parser *parser) {
    JinjaNode *key = parse_expression(parser);
    expect(parser, ":");
    return make(parser, NODE_PAIR, key, parse_expression(parser));
}

static JinjaNode *parse_parameter(Parser *parser) {
    JinjaNode *name = make_leaf(parser, NODE_CONSTANT, expect_name(parser));
    return make(parser, NODE_PAIR, name, accept(parser, "=") ? parse_expression(parser) : NULL);
}

static JinjaNode *parse_argument(Parser *parser) {
    bool is_keyword = is_kind(parser, JINJA_NAME) && is_word(parser->token + 1, "=");
    if (accept(parser, "**")) return make(parser, NODE_KEYWORDS, parse_expression(parser), NULL);
    if (!accept(parser, "*"))
        return is_keyword ? parse_parameter(parser) : parse_expression(parser);
    parse_expression(parser);
    return make_leaf(parser, NODE_UNSUPPORTED, value_of_string("*arguments"));
}

static JinjaNode *parse_constant(Parser *parser) {
    Value value = advance(parser)->value;
    if (value.kind != VALUE_STRING) return make_leaf(parser, NODE_CONSTANT, value);
    while (is_kind(parser, JINJA_CONSTANT) && parser->token->value.kind == VALUE_STRING)
        string_append(parser->run, &value, advance(parser)->value);
    return make_leaf(parser, NODE_CONSTANT, value_of_literal(parser->run, value.text));
}

static JinjaNode *parse_atom(Parser *parser) {
    if (is_kind(parser, JINJA_CONSTANT)) return parse_constant(parser);
    if (accept(parser, "true") || accept(parser, "True"))
        return make_leaf(parser, NODE_CONSTANT, value_of_bool(true));
    if (accept(parser, "false") || accept(parser, "False"))
        return make_leaf(parser, NODE_CONSTANT, value_of_bool(false));
    if (accept(parser, "none") || accept(parser, "None"))
        return make_leaf(parser, NODE_CONSTANT, (Value){.kind = VALUE_NONE});
    if (accept(parser, "{"))
        return make(parser, NODE_DICT, parse_items(parser, parse_member, "}"), NULL);
    JinjaNode *node = NULL;
    if (accept(parser, "[")) {
        node = make_leaf(parser, NODE_LIST, (Value){.kind = VALUE_LIST});
        node->a = parse_items(parser, parse_expression, "]");
    } else if (accept(parser, "(")) {
        node = is_next(parser, ")")
                   ? make_leaf(parser, NODE_LIST,
                               (Value){.kind = VALUE_LIST, .subtype = SUBTYPE_TUPLE})
                   : parse_tuple(parser, parse_expression);
        expect(parser, ")");
    } else {
        if (!is_kind(parser, JINJA_NAME)) fail_expecting(parser, "a value");
        node = make_leaf(parser, NODE_VARIABLE, expect_name(parser));
        node->builtin = builtin_find(node->value.text, AS_FUNCTION);
    }
    return node;
}

static JinjaNode *parse_bound(Parser *parser) {
    return is_next(parser, ":") || is_next(parser, "]")
               ? make_leaf(parser, NODE_CONSTANT, (Value){.kind = VALUE_NONE})
               : parse_expression(parser);
}

/* After "[". */
static JinjaNode *parse_subscript(Parser *parser, JinjaNode *container) {
    JinjaNode *first = parse_bound(parser);
    bool is_slice = accept(parser, ":");
    if (is_slice) {
        first->next = parse_bound(parser);
        if (!is_next(parser, "]")) expect(parser, ":");
        first->next->next = parse_bound(parser);
    }
    expect(parser, "]");
    return make(parser, is_slice ? NODE_SLICE : NODE_ITEM, container, first);
}

/* After ".". */
static JinjaNode *parse_attribute(Parser *parser, JinjaNode *owner) {
    if (is_kind(parser, JINJA_CONSTANT))
        return make(parser, NODE_ITEM, owner, parse_constant(parser));
    JinjaNode *node = make_leaf(parser, NODE_ATTRIBUTE, expect_name(parser));
    node->a = owner;
    node->builtin = builtin_find(node->value.text, AS_STRING_METHOD | AS_DICT_METHOD);
    return node;
}

/* An atom with its signs, subscripts, attributes and calls. */
static JinjaNode *parse_postfix(Parser *parser) {
    if (is_next(parser, "-") || is_next(parser, "+")) {
        int sign = is_word(advance(parser), "-") ? -1 : 1;
        return make_operator(parser, parse_nested(parser, parse_postfix), OP_MULTIPLY,
                             make_leaf(parser, NODE_CONSTANT, value_of_integer(sign)));
    }
    for (JinjaNode *node = parse_atom(parser);;) {
        if (accept(parser, "["))
            node = parse_subscript(parser, node);
        else if (accept(parser, "."))
            node = parse_attribute(parser, node);
        else if (accept(parser, "("))
            node = make(parser, NODE_CALL, node, parse_items(parser, parse_argument, ")"));
        else
            return node;
    }
}

/* A test's one argument needs no brackets: `x is sameas false`. */
static bool starts_bare_argument(const Parser *parser) {
    if (is_next(parser, "and") || is_next(parser, "or") || is_next(parser, "else")) return false;
    return is_kind(parser, JINJA_NAME) || is_kind(parser, JINJA_CONSTANT) || is_next(parser, "[") ||
           is_next(parser, "{");
}

/* After "|" or "is". */
static JinjaNode *parse_filter(Parser *parser, JinjaNode *input, JinjaUse use) {
    Value name = expect_name(parser);
    const JinjaBuiltin *builtin = builtin_find(name.text, use);
    JinjaNode *node = make_leaf(parser, builtin ? NODE_FILTER : NODE_UNSUPPORTED, name);
    node->builtin = builtin;
    node->a = input;
    if (accept(parser, "("))
        node->b = parse_items(parser, parse_argument, ")");
    else if (use == AS_TEST && starts_bare_argument(parser))
        node->b = parse_postfix(parser);
    return node;
}

static JinjaNode *parse_filters(Parser *parser, JinjaNode *node) {
    for (;;) {
        if (accept(parser, "|"))
            node = parse_filter(parser, node, AS_FILTER);
        else if (!accept(parser, "is"))
            return node;
        else if (accept(parser, "not"))
            node = make(parser, NODE_NOT, parse_filter(parser, node, AS_TEST), NULL);
        else
            node = parse_filter(parser, node, AS_TEST);
    }
}

static Level level_of(JinjaOperator op) {
    switch (op) {
    case OP_OR:
        return LEVEL_OR;
    case OP_AND:
        return LEVEL_AND;
    case OP_ADD:
    case OP_SUBTRACT:
        return LEVEL_SUM;
    case OP_CONCATENATE:
        return LEVEL_CONCATENATION;
    case OP_POWER:
        return LEVEL_POWER;
    default:
        return op <= OP_IN ? LEVEL_COMPARISON : LEVEL_PRODUCT;
    }
}

static bool accept_operator(Parser *parser, Level level, JinjaOperator *op) {
    for (*op = 0; *op < N_OPERATORS; ++*op)
        if (level_of(*op) == level && accept(parser, JINJA_OPERATOR_SIGNS[*op])) return true;
    return false;
}

static JinjaNode *parse_level(Parser *parser, Level level);

static JinjaNode *parse_negation(Parser *parser) {
    return accept(parser, "not")
               ? make(parser, NODE_NOT, parse_nested(parser, parse_negation), NULL)
               : parse_level(parser, LEVEL_COMPARISON);
}

/* Operators group from the left, but a < b < c is a < b and b < c. */
static JinjaNode *parse_level(Parser *parser, Level level) {
    if (level == LEVEL_NOT) return parse_negation(parser);
    if (level == LEVEL_OPERAND) return parse_filters(parser, parse_postfix(parser));
    JinjaNode *node = parse_level(parser, level + 1), *compared = NULL;
    for (JinjaOperator op;;) {
        bool negated = level == LEVEL_COMPARISON && is_next(parser, "not") &&
                       is_word(parser->token + 1, "in") && advance(parser);
        if (!accept_operator(parser, level, &op)) return node;
        JinjaNode *right = parse_level(parser, level + 1);
        JinjaNode *joined = make_operator(parser, compared ? compared : node, op, right);
        if (negated) joined = make(parser, NODE_NOT, joined, NULL);
        node = compared ? make_operator(parser, node, OP_AND, joined) : joined;
        if (level == LEVEL_COMPARISON) compared = right;
    }
}

static JinjaNode *parse_disjunction(Parser *parser) { return parse_level(parser, LEVEL_OR); }

static JinjaNode *parse_conditional(Parser *parser) {
    JinjaNode *node = parse_disjunction(parser);
    while (accept(parser, "if")) {
        node = make(parser, NODE_CONDITIONAL, parse_disjunction(parser), node);
        node->c = accept(parser, "else")
                      ? parse_expression(parser)
                      : make_leaf(parser, NODE_CONSTANT, value_undefined(slice_of("else")));
    }
    return node;
}

static JinjaNode *parse_expression(Parser *parser) {
    return parse_nested(parser, parse_conditional);
}

/* Statements. */

static Rule parse_body;

/* The end of the tag, and the body after it. The tag that ends the body is left open. */
static JinjaNode *parse_block(Parser *parser, bool in_loop) {
    expect_close(parser);
    bool outer = parser->in_loop;
    parser->in_loop = in_loop;
    JinjaNode *body = parse_nested(parser, parse_body);
    parser->in_loop = outer;
    if (!is_kind(parser, JINJA_STATEMENT)) jinja_fail(parser->run, "a block is not closed");
    advance(parser);
    return body;
}

static JinjaNode *parse_if(Parser *parser) {
    JinjaNode *first = NULL, **link = &first;
    do {
        JinjaNode *branch = *link = make(parser, NODE_IF, parse_expression(parser), NULL);
        branch->b = parse_block(parser, parser->in_loop);
        link = &branch->c;
    } while (accept(parser, "elif"));
    if (accept(parser, "else"))
        *link = make(parser, NODE_IF, NULL, parse_block(parser, parser->in_loop));
    expect(parser, "endif");
    return first;
}

static JinjaNode *parse_for(Parser *parser) {
    JinjaNode *head = make(parser, NODE_PAIR, parse_tuple(parser, parse_postfix), NULL);
    JinjaNode *loop = make(parser, NODE_FOR, head, NULL);
    expect(parser, "in");
    head->b = parse_tuple(parser, parse_disjunction);
    if (accept(parser, "if")) head->c = parse_expression(parser);
    if (accept(parser, "recursive"))
        head->b = make_leaf(parser, NODE_UNSUPPORTED, value_of_string("recursive"));
    loop->b = parse_block(parser, true);
    if (accept(parser, "else")) loop->c = parse_block(parser, parser->in_loop);
    expect(parser, "endfor");
    return loop;
}

/* Filters that apply to the body's output may stand before it. */
static JinjaNode *parse_capture(Parser *parser, const char *closer) {
    JinjaNode *capture = make(parser, NODE_CAPTURE, NULL, NULL),
              *filtered = parse_filters(parser, capture);
    capture->a = parse_block(parser, false);
    expect(parser, closer);
    return filtered;
}

static JinjaNode *parse_set(Parser *parser) {
    JinjaNode *set = make(parser, NODE_SET, parse_tuple(parser, parse_postfix), NULL);
    set->b = accept(parser, "=") ? parse_tuple(parser, parse_expression)
                                 : parse_capture(parser, "endset");
    return set;
}

static JinjaNode *parse_macro(Parser *parser) {
    JinjaNode *macro = make_leaf(parser, NODE_MACRO, expect_name(parser));
    expect(parser, "(");
    macro->a = parse_items(parser, parse_parameter, ")");
    macro->b = parse_capture(parser, "endmacro");
    return macro;
}

/* After "{%", and up to the last "%}". */
static JinjaNode *parse_statement(Parser *parser) {
    if (accept(parser, "if")) return parse_if(parser);
    if (accept(parser, "for")) return parse_for(parser);
    if (accept(parser, "set")) return parse_set(parser);
    if (accept(parser, "macro")) return parse_macro(parser);
    if (accept(parser, "generation")) /* it only marks the assistant's text */
        return make(parser, NODE_OUTPUT, parse_capture(parser, "endgeneration"), NULL);
    if (parser->in_loop && accept(parser, "break")) return make(parser, NODE_BREAK, NULL, NULL);
    if (parser->in_loop && accept(parser, "continue"))
        return make(parser, NODE_CONTINUE, NULL, NULL);
    JinjaNode *unsupported = make_leaf(parser, NODE_UNSUPPORTED, expect_name(parser));
    while (!parser->run->failed && !is_kind(parser, JINJA_CLOSE)) advance(parser);
    return unsupported;
}

static bool ends_body(const Parser *parser) {
    static const char *const WORDS[] = {"elif",   "else",     "endif",        "endfor",
                                        "endset", "endmacro", "endgeneration"};
    for (size_t i = 0; is_kind(parser, JINJA_STATEMENT) && i < COUNT_OF(WORDS); i++)
        if (is_word(parser->token + 1, WORDS[i])) return true;
    return parser->run->failed || is_kind(parser, JINJA_END);
}

static JinjaNode *parse_body(Parser *parser) {
    JinjaNode *first = NULL;
    for (JinjaNode **link = &first; !ends_body(parser); link = &(*link)->next) {
        const JinjaToken *token = advance(parser);
        if (token->kind == JINJA_STATEMENT)
            *link = parse_statement(parser);
        else if (token->kind == JINJA_OUTPUT)
            *link = make(parser, NODE_OUTPUT, parse_tuple(parser, parse_expression), NULL);
        else
            *link = make(parser, NODE_OUTPUT, make_leaf(parser, NODE_CONSTANT, token->value), NULL);
        if (token->kind != JINJA_TEXT) expect_close(parser);
    }
    return first;
}

bool jinja_parse(JinjaTemplate **out, const char *source, Error *err) {
    *out = NULL;
    if (!utf8_check(source, err)) return false;
    JinjaTemplate *template = NEW(JinjaTemplate);
    JinjaRun *run = &template->run;
    *run = (JinjaRun){.work_left = SIZE_MAX, .depth_left = MAX_NESTING, .line = 1, .err = err};
    AUTO_FREE JinjaTokens tokens = jinja_lex(run, source);
    Parser parser = {.run = run, .token = tokens.items};
    template->body = parse_body(&parser);
    if (is_kind(&parser, JINJA_STATEMENT) && advance(&parser))
        jinja_fail(run, "\"%.*s\" belongs to no block", JINJA_QUOTE(parser.token->text));
    if (run->failed)
        jinja_destroy(template);
    else
        *out = template;
    return *out;
}

void jinja_destroy(JinjaTemplate *template) {
    if (template) jinja_run_free(&template->run);
    free(template);
}
