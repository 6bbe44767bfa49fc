/* syntax.h: a template as tokens (lexer.c), and as the tree that parser.c makes of them. */
#ifndef TEXT_JINJA_SYNTAX_H
#define TEXT_JINJA_SYNTAX_H
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/jinja.h"

typedef enum {
    JINJA_TEXT,      /* between tags, without the white space that they strip */
    JINJA_OUTPUT,    /* {{ */
    JINJA_STATEMENT, /* {% */
    JINJA_CLOSE,     /* }} or %} */
    JINJA_NAME,
    JINJA_SIGN,
    JINJA_CONSTANT, /* a string or a number */
    JINJA_END
} JinjaTokenKind;

typedef struct {
    JinjaTokenKind kind;
    int line;
    Slice text;
    Value value; /* of text and constants */
} JinjaToken;

typedef VEC(JinjaToken) JinjaTokens;

/* The last token is JINJA_END, also after a failure. Their text lives as long as the run. */
JinjaTokens jinja_lex(JinjaRun *run, const char *source);

/* What the children a, b and c are. "..." is a chain through `next`, as every body is. */
typedef enum {
    NODE_CONSTANT,    /* value */
    NODE_VARIABLE,    /* the one named value, or else builtin */
    NODE_LIST,        /* [a...]; value is an empty list or tuple */
    NODE_DICT,        /* {a...}, each a NODE_PAIR */
    NODE_PAIR,        /* a: b, or the keyword argument a=b, or a parameter a with the default b */
    NODE_KEYWORDS,    /* the arguments **a */
    NODE_ATTRIBUTE,   /* a.value, which may be the method builtin */
    NODE_ITEM,        /* a[b] */
    NODE_SLICE,       /* a[b...], with three bounds */
    NODE_CALL,        /* a(b...) */
    NODE_FILTER,      /* a | builtin(b...), or a is builtin(b...) */
    NODE_NOT,         /* not a */
    NODE_OPERATOR,    /* a op b */
    NODE_CONDITIONAL, /* b if a else c */
    NODE_UNSUPPORTED, /* an expression or statement named value, which fails when it is reached */

    NODE_OUTPUT,  /* {{ a }} */
    NODE_IF,      /* if a: the body b; else the NODE_IF c. An `else` has no a. */
    NODE_FOR,     /* for a->a in a->b if a->c: the body b; else the body c */
    NODE_SET,     /* set a = b */
    NODE_CAPTURE, /* the expression that is the output of the body a, run in a scope of its own */
    NODE_MACRO,   /* macro value(a...): the NODE_CAPTURE b */
    NODE_BREAK,
    NODE_CONTINUE,
} JinjaNodeKind;

struct JinjaNode {
    JinjaNodeKind kind;
    int line;
    JinjaOperator op;
    Value value;
    const JinjaBuiltin *builtin;
    JinjaNode *a, *b, *c, *next;
};

struct JinjaTemplate {
    JinjaRun run; /* owns the nodes and their values */
    JinjaNode *body;
};

#endif
