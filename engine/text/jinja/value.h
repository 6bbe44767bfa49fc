/* value.h: the values of a running template, and what Python does with them. Values are passed by
 * copy and never change, namespaces aside. What they point to lives as long as the run. */
#ifndef TEXT_JINJA_VALUE_H
#define TEXT_JINJA_VALUE_H
#include "engine/base/json.h"
#include "engine/text/slice.h"

/* One parse or rendering. The first failure is kept and later ones are ignored, and an operation
 * that fails returns some harmless value, so only loops need to look for a failure. */
typedef struct {
    VEC(void *) allocations;
    size_t work_left; /* a unit is about a byte read or allocated */
    int depth_left;
    int line; /* of the template, for errors */
    bool failed, raised;
    bool is_strict; /* reading an undefined name, member or item fails */
    Error *err;
} JinjaRun;

typedef enum {
    VALUE_UNDEFINED, /* `text` names what was missing; NULL for an argument that was left out */
    VALUE_NONE,
    VALUE_BOOL, /* `integer` is 0 or 1 */
    VALUE_INTEGER,
    VALUE_FLOAT,
    VALUE_BIG_INTEGER, /* beyond 64 bits: `text` has its digits, and it can only be printed */
    VALUE_STRING,
    VALUE_LIST,
    VALUE_DICT,      /* `items` holds key, value, key, value... and `n` counts both */
    VALUE_NAMESPACE, /* `scope` */
    VALUE_LOOP,      /* `items`, and the `index` of the current one */
    VALUE_MACRO,     /* `macro`, and the `scope` that it was defined in */
    VALUE_FUNCTION,  /* `builtin` */
} ValueKind;

/* Python types that differ from a plain string or list in a detail. */
typedef enum {
    SUBTYPE_PLAIN,
    SUBTYPE_MARKUP,   /* from `safe`: a string added to it is HTML-escaped */
    SUBTYPE_TUPLE,    /* prints in round brackets */
    SUBTYPE_GENERATOR /* is true even if empty */
} ValueSubtype;

typedef struct JinjaBuffer JinjaBuffer;
typedef struct JinjaBuiltin JinjaBuiltin;
typedef struct JinjaNode JinjaNode;
typedef struct JinjaScope JinjaScope;

/* All zeros is undefined. */
typedef struct Value {
    ValueKind kind;
    ValueSubtype subtype;
    union {
        Slice text;
        int64_t integer;
        double real;
        struct {
            struct Value *items;
            size_t n;
        };
        struct {
            JinjaScope *scope;
            const JinjaNode *macro;
        };
        const JinjaBuiltin *builtin;
    };
    union {
        JinjaBuffer *buffer; /* that `text` or `items` lies in; NULL for a variable's own text */
        size_t index;
    };
} Value;

struct JinjaScope {
    JinjaScope *parent;
    Value variables; /* a dict */
};

typedef enum {
    OP_OR,
    OP_AND,
    OP_EQUAL,
    OP_NOT_EQUAL,
    OP_LESS,
    OP_AT_MOST,
    OP_GREATER,
    OP_AT_LEAST,
    OP_IN,
    OP_ADD,
    OP_SUBTRACT,
    OP_CONCATENATE,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_FLOOR_DIVIDE,
    OP_MODULO,
    OP_POWER,
    N_OPERATORS
} JinjaOperator;
extern const char *const JINJA_OPERATOR_SIGNS[N_OPERATORS];

/* Both return undefined. jinja_misuse is for an operand of the wrong type. */
PRINTF_LIKE(2) Value jinja_fail(JinjaRun *run, const char *format, ...);
Value jinja_misuse(JinjaRun *run, const char *operation, Value operand);
/* For "%.*s": the start of a slice. */
#define JINJA_QUOTE(slice) (int)MIN((slice).n, 60), (slice).bytes

/* Counts work against the run's limit, and returns whether the run may go on. */
static inline bool jinja_spend(JinjaRun *run, size_t work) {
    if (work > run->work_left)
        jinja_fail(run, "it takes too much work");
    else
        run->work_left -= work;
    return !run->failed;
}
/* Likewise for a level of nesting. The caller raises `depth_left` again in either case. */
static inline bool jinja_descend(JinjaRun *run) {
    if (--run->depth_left < 0) jinja_fail(run, "it is nested too deeply");
    return !run->failed;
}
/* Zeroed memory that the run owns. It is not counted as work. */
void *jinja_allocate(JinjaRun *run, size_t n_bytes);
void jinja_run_free(JinjaRun *run);

static inline Value value_of_bool(bool flag) {
    return (Value){.kind = VALUE_BOOL, .integer = flag};
}
static inline Value value_of_integer(int64_t integer) {
    return (Value){.kind = VALUE_INTEGER, .integer = integer};
}
static inline Value value_of_float(double real) {
    return (Value){.kind = VALUE_FLOAT, .real = real};
}
static inline Value value_undefined(Slice name) { return (Value){.text = name}; }
/* Borrows the text, none of which counts as the template's. */
static inline Value value_of_text(Slice text) {
    return (Value){.kind = VALUE_STRING, .text = text};
}
static inline Value value_of_string(const char *string) { return value_of_text(slice_of(string)); }
/* Copies the text, all of which counts as the template's. */
Value value_of_literal(JinjaRun *run, Slice text);
/* An integer or a float, by how `literal` is written. Borrows it. */
Value value_of_number(const char *literal);
/* Borrows the strings. Adds to the run's limit on work in proportion to the size of `json`. */
Value value_of_json(JinjaRun *run, const cJSON *json);

/* Strings. Each byte keeps its origin through all of these. */

/* `part` lies within the string's text. */
static inline Value string_part(Value string, Slice part) {
    string.text = part;
    return string;
}
/* Other copies of the string stay as they were. Amortised linear in the piece alone. */
void string_append(JinjaRun *run, Value *string, Value piece);
/* At most `limit` times, unless that is negative. */
Value string_replace(JinjaRun *run, Value string, Value old, Value new, int64_t limit);
/* Whether each byte is the template's; NULL if none is. */
const bool *string_origins(Value string);

/* Lists and dicts. */

/* As string_append. */
void list_push(JinjaRun *run, Value *list, Value item);
Value tuple_of_pair(JinjaRun *run, Value first, Value second);
/* NULL if the key is missing. */
Value *dict_find(JinjaRun *run, Value dict, Value key);
/* These three are only for a dict of which there is no other copy. */
void dict_set(JinjaRun *run, Value *dict, Value key, Value value);
void dict_update(JinjaRun *run, Value *dict, Value other);
void dict_clear(Value *dict);
/* `items` in the order of their `keys`, stably. */
Value list_sorted(JinjaRun *run, Value items, Value keys, bool reverse);

/* Any value. */

static inline bool value_is_integer(Value value) {
    return value.kind == VALUE_INTEGER || value.kind == VALUE_BOOL;
}
bool value_is_true(Value value);
int64_t value_length(JinjaRun *run, Value value);
/* What iterating yields: a list's items, a dict's keys or a string's characters. */
Value value_to_list(JinjaRun *run, Value value);
/* container[key]; undefined if it has none. */
Value value_item(JinjaRun *run, Value container, Value key);
/* sequence[start:stop:step]; a bound that was left out is none. */
Value value_slice(JinjaRun *run, Value sequence, Value start, Value stop, Value step);
/* Any operator but `and` and `or`. */
Value value_operate(JinjaRun *run, Value left, JinjaOperator op, Value right);

/* Printing, in print.c. */

typedef struct {
    Value indent; /* a string, or none to write one line */
    Value item_separator, key_separator;
    bool ensure_ascii, sort_keys;
} JsonStyle;

/* Python's str(). */
Value value_to_string(JinjaRun *run, Value value);
/* Python's json.dumps(). */
Value value_to_json(JinjaRun *run, Value value, const JsonStyle *style);

#endif
