#include "engine/text/jinja/value.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "engine/text/jinja/jinja.h"

/* What the variables add to the limit on work. */
enum { WORK_PER_BYTE = 128, WORK_PER_VALUE = 8192 };
static const size_t MAX_WORK = (size_t)4 << 30;

/* Strings and lists are views of a buffer whose contents only grow. A view that ends where the
 * contents end is extended in place, so that `ns.text = ns.text + piece` in a loop stays linear. */
struct JinjaBuffer {
    size_t n, capacity; /* in bytes or in values */
    Value items[];      /* or `capacity` bytes of text, followed by as many origins */
};

const char *const JINJA_OPERATOR_SIGNS[] = {
    [OP_OR] = "or",      [OP_AND] = "and",    [OP_EQUAL] = "==",        [OP_NOT_EQUAL] = "!=",
    [OP_LESS] = "<",     [OP_AT_MOST] = "<=", [OP_GREATER] = ">",       [OP_AT_LEAST] = ">=",
    [OP_IN] = "in",      [OP_ADD] = "+",      [OP_SUBTRACT] = "-",      [OP_CONCATENATE] = "~",
    [OP_MULTIPLY] = "*", [OP_DIVIDE] = "/",   [OP_FLOOR_DIVIDE] = "//", [OP_MODULO] = "%",
    [OP_POWER] = "**"};

Value jinja_fail(JinjaRun *run, const char *format, ...) {
    if (run->failed) return (Value){0};
    run->failed = true;
    char cause[600];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    AUTO_FREE char *repaired =
        text_repair(cause, strlen(cause)); /* a quotation may end mid-character */
    error_write(run->err, "line %d: %s", run->line, repaired);
    return (Value){0};
}

Value jinja_misuse(JinjaRun *run, const char *operation, Value operand) {
    static const char *const KINDS[] = {
        [VALUE_UNDEFINED] = "no value", [VALUE_NONE] = "none",
        [VALUE_BOOL] = "a boolean",     [VALUE_INTEGER] = "an integer",
        [VALUE_FLOAT] = "a float",      [VALUE_BIG_INTEGER] = "an integer beyond 64 bits",
        [VALUE_STRING] = "a string",    [VALUE_LIST] = "a list",
        [VALUE_DICT] = "a dict",        [VALUE_NAMESPACE] = "a namespace",
        [VALUE_LOOP] = "a loop",        [VALUE_MACRO] = "a macro",
        [VALUE_FUNCTION] = "a function"};
    if (operand.kind == VALUE_UNDEFINED && operand.text.bytes)
        return jinja_fail(run, "\"%.*s\" is undefined", JINJA_QUOTE(operand.text));
    return jinja_fail(run, "\"%s\" is not supported with %s", operation, KINDS[operand.kind]);
}

void *jinja_allocate(JinjaRun *run, size_t n_bytes) {
    return VEC_PUSH(&run->allocations, alloc_zeroed(1, n_bytes));
}

void jinja_run_free(JinjaRun *run) {
    for (size_t i = 0; i < run->allocations.n; i++) free(run->allocations.items[i]);
    VEC_FREE(&run->allocations);
}

/* NULL if the run has failed. */
static JinjaBuffer *create_buffer(JinjaRun *run, size_t capacity, size_t item_bytes) {
    size_t n_bytes = sizeof(JinjaBuffer) + capacity * item_bytes;
    if (!jinja_spend(run, n_bytes)) return NULL;
    JinjaBuffer *buffer = jinja_allocate(run, n_bytes);
    buffer->capacity = capacity;
    return buffer;
}

static char *bytes_of(JinjaBuffer *buffer) { return (char *)buffer->items; }

const bool *string_origins(Value string) {
    return string.buffer ? (const bool *)string.text.bytes + string.buffer->capacity : NULL;
}

static void put_text(JinjaBuffer *buffer, Value piece) {
    char *end = bytes_of(buffer) + buffer->n;
    memcpy(end, piece.text.bytes, piece.text.n);
    if (piece.buffer) memcpy(end + buffer->capacity, string_origins(piece), piece.text.n);
    buffer->n += piece.text.n;
}

/* The buffer is full, so renderings that share a parsed template never write to it. */
Value value_of_literal(JinjaRun *run, Slice text) {
    JinjaBuffer *buffer = create_buffer(run, text.n, 2);
    if (!buffer) return value_of_string("");
    put_text(buffer, value_of_text(text));
    memset(bytes_of(buffer) + text.n, true, text.n);
    return (Value){.kind = VALUE_STRING, .text = {bytes_of(buffer), text.n}, .buffer = buffer};
}

void string_append(JinjaRun *run, Value *string, Value piece) {
    if (piece.text.n == 0 || !jinja_spend(run, piece.text.n)) return;
    JinjaBuffer *buffer = string->buffer;
    if (!buffer || string->text.bytes + string->text.n != bytes_of(buffer) + buffer->n ||
        buffer->n + piece.text.n > buffer->capacity) {
        buffer = create_buffer(run, 2 * (string->text.n + piece.text.n) + 32, 2);
        if (!buffer) return;
        put_text(buffer, *string);
        string->buffer = buffer;
        string->text.bytes = bytes_of(buffer);
    }
    put_text(buffer, piece);
    string->text.n += piece.text.n;
}

Value string_replace(JinjaRun *run, Value string, Value old, Value new, int64_t limit) {
    if (old.text.n == 0) return jinja_fail(run, "replacing the empty string is not supported");
    Value result = value_of_string("");
    Slice rest = string.text;
    for (; limit != 0; limit -= limit > 0) {
        size_t at = slice_find(rest, old.text);
        if (at == rest.n || !jinja_spend(run, old.text.n)) break;
        string_append(run, &result, string_part(string, slice_before(rest, at)));
        string_append(run, &result, new);
        rest = slice_from(rest, at + old.text.n);
    }
    string_append(run, &result, string_part(string, rest));
    return result;
}

void list_push(JinjaRun *run, Value *list, Value item) {
    JinjaBuffer *buffer = list->buffer;
    if (!buffer || list->items + list->n != buffer->items + buffer->n ||
        buffer->n == buffer->capacity) {
        buffer = create_buffer(run, 2 * list->n + 4, sizeof item);
        if (!buffer) return;
        for (; buffer->n < list->n; buffer->n++) buffer->items[buffer->n] = list->items[buffer->n];
        list->buffer = buffer;
        list->items = buffer->items;
    }
    buffer->items[buffer->n++] = item;
    list->n++;
}

Value tuple_of_pair(JinjaRun *run, Value first, Value second) {
    Value pair = {.kind = VALUE_LIST, .subtype = SUBTYPE_TUPLE};
    list_push(run, &pair, first);
    list_push(run, &pair, second);
    return pair;
}

/* Capacities are even, so both fit or neither does. */
static void dict_add(JinjaRun *run, Value *dict, Value key, Value value) {
    list_push(run, dict, key);
    list_push(run, dict, value);
}

static bool equal(JinjaRun *run, Value a, Value b);

Value *dict_find(JinjaRun *run, Value dict, Value key) {
    if (!jinja_spend(run, dict.n)) return NULL;
    for (size_t i = 0; i < dict.n; i += 2) {
        const Value *other = &dict.items[i];
        if (key.kind == VALUE_STRING && other->kind == VALUE_STRING && key.text.n != other->text.n)
            continue; /* the usual case of the hottest loop */
        if (equal(run, key, *other)) return &dict.items[i + 1];
    }
    return NULL;
}

void dict_set(JinjaRun *run, Value *dict, Value key, Value value) {
    Value *found = dict_find(run, *dict, key);
    if (found)
        *found = value;
    else
        dict_add(run, dict, key, value);
}

void dict_update(JinjaRun *run, Value *dict, Value other) {
    if (other.kind != VALUE_DICT) jinja_misuse(run, "dict", other);
    for (size_t i = 0; !run->failed && i < other.n; i += 2)
        dict_set(run, dict, other.items[i], other.items[i + 1]);
}

void dict_clear(Value *dict) {
    if (dict->buffer) dict->n = dict->buffer->n = 0;
}

Value value_of_number(const char *literal) {
    if (strpbrk(literal, ".eE")) return value_of_float(strtod(literal, NULL));
    errno = 0;
    int64_t integer = strtoll(literal, NULL, 10);
    return errno ? (Value){.kind = VALUE_BIG_INTEGER, .text = slice_of(literal)}
                 : value_of_integer(integer);
}

/* The tree's numbers are in the order of the source's. */
/* The marks are the string's child, as a 1 or a 0 for each byte. */
cJSON *jinja_marked_string(const char *text, const bool *marks) {
    cJSON *string = cJSON_CreateString(text);
    string->child = cJSON_CreateString(text);
    for (size_t i = 0; text[i]; i++) string->child->valuestring[i] = marks[i] ? '1' : '0';
    return string;
}

static Value value_of_marked(JinjaRun *run, Slice text, const char *marks) {
    Value string = value_of_literal(run, text);
    for (size_t i = 0; i < string.text.n; i++)
        bytes_of(string.buffer)[text.n + i] = (char)(marks[i] == '1');
    return string;
}

Value value_of_json(JinjaRun *run, const cJSON *json) {
    Slice text = slice_of(json->valuestring ? json->valuestring : "");
    size_t n_bytes = text.n + (json->string ? strlen(json->string) : 0);
    run->work_left = MIN(MAX_WORK, run->work_left + WORK_PER_VALUE + WORK_PER_BYTE * n_bytes);
    if (cJSON_IsString(json))
        return json->child ? value_of_marked(run, text, json->child->valuestring)
                           : value_of_text(text);
    if (cJSON_IsRaw(json)) return value_of_literal(run, text);
    if (cJSON_IsBool(json)) return value_of_bool(cJSON_IsTrue(json));
    if (cJSON_IsNull(json)) return (Value){.kind = VALUE_NONE};
    if (cJSON_IsNumber(json) && text.n > 0) return value_of_number(text.bytes);
    if (cJSON_IsNumber(json))
        return json_is_integer(json, -0x1p53, 0x1p53) ? value_of_integer((int64_t)json->valuedouble)
                                                      : value_of_float(json->valuedouble);
    Value container = {.kind = cJSON_IsArray(json) ? VALUE_LIST : VALUE_DICT};
    for (const cJSON *child = json->child; child && !run->failed; child = child->next) {
        Value item = value_of_json(run, child);
        if (container.kind == VALUE_DICT)
            dict_add(run, &container, value_of_string(child->string), item);
        else
            list_push(run, &container, item);
    }
    return container;
}

static bool is_number(Value value) { return value_is_integer(value) || value.kind == VALUE_FLOAT; }

static double real_of(Value number) {
    return number.kind == VALUE_FLOAT ? number.real : (double)number.integer;
}

bool value_is_true(Value value) {
    if (is_number(value)) return real_of(value) != 0;
    if (value.kind == VALUE_STRING) return value.text.n > 0;
    if (value.kind == VALUE_LIST || value.kind == VALUE_DICT)
        return value.n > 0 || value.subtype == SUBTYPE_GENERATOR;
    return value.kind != VALUE_UNDEFINED && value.kind != VALUE_NONE;
}

static bool equal_containers(JinjaRun *run, Value a, Value b) {
    bool same = jinja_descend(run) && a.n == b.n;
    for (size_t i = 0; same && i < a.n && jinja_spend(run, sizeof a); i++) {
        const Value *other = a.kind == VALUE_DICT ? dict_find(run, b, a.items[i++]) : &b.items[i];
        same = other && equal(run, a.items[i], *other);
    }
    run->depth_left++;
    return same;
}

static bool equal(JinjaRun *run, Value a, Value b) {
    if (a.kind == b.kind && (a.kind == VALUE_STRING || a.kind == VALUE_BIG_INTEGER))
        return a.text.n == b.text.n && jinja_spend(run, a.text.n) &&
               memcmp(a.text.bytes, b.text.bytes, a.text.n) == 0;
    if (value_is_integer(a) && value_is_integer(b)) return a.integer == b.integer;
    if (is_number(a) && is_number(b)) return real_of(a) == real_of(b);
    if (a.kind != b.kind) return false;
    if (a.kind == VALUE_LIST || a.kind == VALUE_DICT) return equal_containers(run, a, b);
    if (a.kind == VALUE_NAMESPACE) return a.scope == b.scope;
    return a.kind == VALUE_UNDEFINED || a.kind == VALUE_NONE;
}

/* Negative, zero or positive. UTF-8's byte order is the order of code points. */
static int compare(JinjaRun *run, Value a, Value b) {
    if (value_is_integer(a) && value_is_integer(b)) return COMPARE(a.integer, b.integer);
    if (is_number(a) && is_number(b)) return COMPARE(real_of(a), real_of(b));
    if (a.kind != VALUE_STRING || b.kind != VALUE_STRING)
        jinja_misuse(run, "<", is_number(a) || a.kind == VALUE_STRING ? b : a);
    if (run->failed || !jinja_spend(run, 1 + MIN(a.text.n, b.text.n))) return 0;
    int order = memcmp(a.text.bytes, b.text.bytes, MIN(a.text.n, b.text.n));
    return order ? order : COMPARE(a.text.n, b.text.n);
}

typedef struct {
    JinjaRun *run;
    const Value *keys;
    int direction;
} Sorting;

static int compare_indices(const void *left, const void *right, void *user) {
    const Sorting *sorting = user;
    size_t a = *(const size_t *)left, b = *(const size_t *)right;
    int order = compare(sorting->run, sorting->keys[a], sorting->keys[b]);
    return order ? sorting->direction * (order > 0 ? 1 : -1) : COMPARE(a, b);
}

Value list_sorted(JinjaRun *run, Value items, Value keys, bool reverse) {
    Value sorted = {.kind = VALUE_LIST};
    if (run->failed) return sorted;
    AUTO_FREE size_t *order = NEW_ARRAY(size_t, items.n);
    for (size_t i = 0; i < items.n; i++) order[i] = i;
    qsort_r(order, items.n, sizeof *order, compare_indices,
            &(Sorting){run, keys.items, reverse ? -1 : 1});
    for (size_t i = 0; i < items.n; i++) list_push(run, &sorted, items.items[order[i]]);
    return sorted;
}

int64_t value_length(JinjaRun *run, Value value) {
    int64_t length = 0;
    if (value.kind == VALUE_LIST) return (int64_t)value.n;
    if (value.kind == VALUE_DICT) return (int64_t)value.n / 2;
    if (value.kind != VALUE_STRING && value.kind != VALUE_UNDEFINED)
        jinja_misuse(run, "length", value);
    if (value.kind == VALUE_STRING && jinja_spend(run, value.text.n))
        for (size_t i = 0; i < value.text.n; i++)
            length += !is_continuation_byte(value.text.bytes[i]);
    return length;
}

/* The characters from `start` to before `stop`, both within the string. */
static Value substring(Value string, int64_t start, int64_t stop) {
    Slice from = string.text;
    for (int64_t i = 0; i < start; i++) slice_next(&from);
    Slice after = from;
    for (int64_t i = start; i < stop; i++) slice_next(&after);
    return string_part(string, slice_before(from, from.n - after.n));
}

Value value_to_list(JinjaRun *run, Value value) {
    if (value.kind == VALUE_LIST) return value;
    Value list = {.kind = VALUE_LIST};
    if (value.kind == VALUE_DICT) {
        for (size_t i = 0; i < value.n && !run->failed; i += 2)
            list_push(run, &list, value.items[i]);
    } else if (value.kind == VALUE_STRING) {
        while (value.text.n > 0 && !run->failed) {
            Value character = substring(value, 0, 1);
            list_push(run, &list, character);
            value.text = slice_from(value.text, character.text.n);
        }
    } else if (value.kind != VALUE_UNDEFINED) {
        jinja_misuse(run, "iteration", value);
    }
    return list;
}

static Value loop_attribute(Value loop, Slice name) {
    int64_t index = (int64_t)loop.index, n_left = (int64_t)loop.n - index;
    if (slice_equal(name, "index0")) return value_of_integer(index);
    if (slice_equal(name, "first")) return value_of_bool(index == 0);
    if (slice_equal(name, "last")) return value_of_bool(n_left == 1);
    if (slice_equal(name, "index")) return value_of_integer(index + 1);
    if (slice_equal(name, "length")) return value_of_integer(index + n_left);
    if (slice_equal(name, "revindex")) return value_of_integer(n_left);
    if (slice_equal(name, "revindex0")) return value_of_integer(n_left - 1);
    if (slice_equal(name, "previtem") && index > 0) return loop.items[index - 1];
    if (slice_equal(name, "nextitem") && n_left > 1) return loop.items[index + 1];
    return value_undefined(name);
}

Value value_item(JinjaRun *run, Value container, Value key) {
    if (container.kind == VALUE_UNDEFINED) return jinja_misuse(run, "[]", container);
    if (container.kind == VALUE_LOOP && key.kind == VALUE_STRING)
        return loop_attribute(container, key.text);
    if (container.kind == VALUE_NAMESPACE) container = container.scope->variables;
    const Value *found = container.kind == VALUE_DICT ? dict_find(run, container, key) : NULL;
    if (found) return *found;
    if ((container.kind == VALUE_LIST || container.kind == VALUE_STRING) && value_is_integer(key)) {
        int64_t length = value_length(run, container);
        int64_t at = key.integer + (key.integer < 0 ? length : 0);
        if (at >= 0 && at < length)
            return container.kind == VALUE_LIST ? container.items[at]
                                                : substring(container, at, at + 1);
    }
    return value_undefined(key.kind == VALUE_STRING ? key.text : slice_of("the item"));
}

/* Going backwards, -1 is the place before the first item. */
static int64_t slice_bound(JinjaRun *run, Value bound, int64_t length, bool backwards,
                           int64_t fallback) {
    if (bound.kind == VALUE_NONE) return fallback;
    if (!value_is_integer(bound)) jinja_misuse(run, "[:]", bound);
    if (run->failed) return 0;
    return bound.integer < 0 ? MAX(length + bound.integer, -backwards)
                             : MIN(bound.integer, length - backwards);
}

Value value_slice(JinjaRun *run, Value sequence, Value start, Value stop, Value step) {
    bool is_string = sequence.kind == VALUE_STRING;
    if (!is_string && sequence.kind != VALUE_LIST) return jinja_misuse(run, "[:]", sequence);
    if (step.kind == VALUE_NONE) step = value_of_integer(1);
    if (!value_is_integer(step) || step.integer == 0) return jinja_misuse(run, "[::]", step);
    bool backwards = step.integer < 0;
    int64_t length = value_length(run, sequence);
    int64_t from = slice_bound(run, start, length, backwards, backwards ? length - 1 : 0);
    int64_t to = slice_bound(run, stop, length, backwards, backwards ? -1 : length);
    if (step.integer == 1 && is_string) return substring(sequence, from, to);
    if (step.integer == 1 && from < to) {
        sequence.items += from;
        sequence.n = (size_t)(to - from);
        return sequence;
    }
    Value all = value_to_list(run, sequence);
    Value result = is_string ? value_of_string("") : (Value){.kind = VALUE_LIST};
    int64_t stride = MAX(-length - 1, MIN(step.integer, length + 1));
    for (int64_t i = from; (backwards ? i > to : i < to) && !run->failed; i += stride)
        (is_string ? string_append : list_push)(run, &result, all.items[i]);
    return result;
}

static bool contains(JinjaRun *run, Value container, Value item) {
    if (container.kind == VALUE_DICT) return dict_find(run, container, item);
    if (container.kind == VALUE_STRING) {
        if (item.kind != VALUE_STRING) jinja_misuse(run, "in", item);
        return jinja_spend(run, container.text.n) &&
               (item.text.n == 0 || slice_find(container.text, item.text) < container.text.n);
    }
    Value list = value_to_list(run, container);
    for (size_t i = 0; i < list.n && jinja_spend(run, sizeof item); i++)
        if (equal(run, list.items[i], item)) return true;
    return false;
}

static Value calculate_integers(JinjaRun *run, int64_t a, JinjaOperator op, int64_t b) {
    int64_t result = 0;
    bool overflows = op == OP_ADD        ? __builtin_add_overflow(a, b, &result)
                     : op == OP_SUBTRACT ? __builtin_sub_overflow(a, b, &result)
                     : op == OP_MULTIPLY ? __builtin_mul_overflow(a, b, &result)
                                         : a == INT64_MIN;
    if (overflows) return jinja_fail(run, "integers beyond 64 bits are not supported");
    if (op != OP_FLOOR_DIVIDE && op != OP_MODULO) return value_of_integer(result);
    bool rounded_up = a % b != 0 && (a < 0) != (b < 0); /* C truncates, and Python floors */
    return value_of_integer(op == OP_MODULO ? a % b + rounded_up * b : a / b - rounded_up);
}

static Value calculate(JinjaRun *run, Value left, JinjaOperator op, Value right) {
    double a = real_of(left), b = real_of(right);
    if (b == 0 && (op == OP_DIVIDE || op == OP_FLOOR_DIVIDE || op == OP_MODULO))
        return jinja_fail(run, "it divides by zero");
    if (op == OP_DIVIDE) return value_of_float(a / b);
    if (value_is_integer(left) && value_is_integer(right) && op != OP_POWER)
        return calculate_integers(run, left.integer, op, right.integer);
    if (op == OP_ADD) return value_of_float(a + b);
    if (op == OP_SUBTRACT) return value_of_float(a - b);
    if (op == OP_MULTIPLY) return value_of_float(a * b);
    return jinja_misuse(run, JINJA_OPERATOR_SIGNS[op], left.kind == VALUE_FLOAT ? left : right);
}

static Value to_markup(JinjaRun *run, Value string) {
    static const char *const ESCAPES[][2] = {
        {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
    if (string.subtype == SUBTYPE_MARKUP) return string;
    for (size_t i = 0; i < COUNT_OF(ESCAPES); i++)
        string = string_replace(run, string, value_of_string(ESCAPES[i][0]),
                                value_of_string(ESCAPES[i][1]), -1);
    string.subtype = SUBTYPE_MARKUP;
    return string;
}

/* Of two strings or two lists. */
static Value add_sequences(JinjaRun *run, Value left, Value right) {
    if (left.subtype == SUBTYPE_MARKUP || right.subtype == SUBTYPE_MARKUP) {
        left = to_markup(run, left);
        right = to_markup(run, right);
    }
    if (left.kind == VALUE_STRING)
        string_append(run, &left, right);
    else
        for (size_t i = 0; i < right.n && !run->failed; i++) list_push(run, &left, right.items[i]);
    return left;
}

static Value repeat(JinjaRun *run, Value sequence, int64_t count) {
    Value result =
        sequence.kind == VALUE_STRING ? value_of_string("") : (Value){.kind = VALUE_LIST};
    result.subtype = sequence.subtype;
    for (; count > 0 && jinja_spend(run, 1); count--) result = add_sequences(run, result, sequence);
    return result;
}

Value value_operate(JinjaRun *run, Value left, JinjaOperator op, Value right) {
    switch (op) {
    case OP_EQUAL:
        return value_of_bool(equal(run, left, right));
    case OP_NOT_EQUAL:
        return value_of_bool(!equal(run, left, right));
    case OP_LESS:
        return value_of_bool(compare(run, left, right) < 0);
    case OP_AT_MOST:
        return value_of_bool(compare(run, left, right) <= 0);
    case OP_GREATER:
        return value_of_bool(compare(run, left, right) > 0);
    case OP_AT_LEAST:
        return value_of_bool(compare(run, left, right) >= 0);
    case OP_IN:
        return value_of_bool(contains(run, right, left));
    case OP_CONCATENATE:
        left = value_to_string(run, left);
        left.subtype = SUBTYPE_PLAIN;
        string_append(run, &left, value_to_string(run, right));
        return left;
    default:
        break;
    }
    if (is_number(left) && is_number(right)) return calculate(run, left, op, right);
    if (op == OP_MULTIPLY && value_is_integer(left)) return value_operate(run, right, op, left);
    bool is_sequence = left.kind == VALUE_STRING || left.kind == VALUE_LIST;
    if (is_sequence && op == OP_ADD && right.kind == left.kind)
        return add_sequences(run, left, right);
    if (is_sequence && op == OP_MULTIPLY && value_is_integer(right))
        return repeat(run, left, right.integer);
    bool left_fits = is_number(left) || (is_sequence && op == OP_ADD);
    return jinja_misuse(run, JINJA_OPERATOR_SIGNS[op], left_fits ? right : left);
}
