#include "engine/text/jinja/builtins.h"

#include <time.h>
#include <utf8proc.h>

#include "engine/text/jinja/jinja.h"

enum { MAX_PARAMETERS = 4, WORK_PER_CALL = 32 };

typedef struct {
    JinjaRun *run;
    const JinjaBuiltin *builtin;
    Value self, arguments, keywords;
    Value at[MAX_PARAMETERS]; /* the arguments in the order of the builtin's parameters */
} Call;

struct JinjaBuiltin {
    const char *name;
    unsigned uses;
    Value (*function)(const Call *call);
    const char *parameters[MAX_PARAMETERS]; /* or "*" if it reads the arguments itself */
    unsigned variant;                       /* tells apart those that share a function */
};

static const Value NO_ITEMS = {.kind = VALUE_LIST}, NO_MEMBERS = {.kind = VALUE_DICT};
static const Value GENERATOR = {.kind = VALUE_LIST, .subtype = SUBTYPE_GENERATOR};

static bool was_left_out(Value argument) {
    return argument.kind == VALUE_UNDEFINED && !argument.text.bytes;
}

static bool is_given(Value argument) {
    return !was_left_out(argument) && argument.kind != VALUE_NONE;
}

static Value misuse(const Call *call, Value operand) {
    return jinja_misuse(call->run, call->builtin->name, operand);
}

static Value require_string(const Call *call, Value argument) {
    if (argument.kind == VALUE_STRING) return argument;
    misuse(call, argument);
    return value_of_string("");
}

static int64_t integer_or(const Call *call, Value argument, int64_t fallback) {
    if (is_given(argument) && !value_is_integer(argument)) misuse(call, argument);
    return value_is_integer(argument) ? argument.integer : fallback;
}

/* Strings. */

static Value to_string(const Call *call) {
    Value string = value_to_string(call->run, call->self);
    if (call->builtin->variant == SUBTYPE_MARKUP) string.subtype = SUBTYPE_MARKUP;
    return string;
}

enum { AT_START = 1, AT_END = 2 };

/* Takes one character off that end, if it is in `set`, or is white space and no set is given. */
static bool strip_one(JinjaRun *run, Slice *text, unsigned end, const Slice *set) {
    if (text->n == 0 || !jinja_spend(run, set ? 1 + set->n : 1)) return false;
    size_t at = end == AT_END ? text->n - 1 : 0;
    while (is_continuation_byte(text->bytes[at])) at--;
    Slice after = slice_from(*text, at);
    int32_t character = slice_next(&after);
    Slice bytes = {text->bytes + at, text->n - at - after.n};
    if (set ? slice_find(*set, bytes) == set->n : !is_python_space(character)) return false;
    *text = end == AT_END ? slice_before(*text, at) : after;
    return true;
}

static Value strip(const Call *call) {
    Value string = value_to_string(call->run, call->self);
    Slice set = is_given(call->at[0]) ? require_string(call, call->at[0]).text : (Slice){0};
    for (unsigned end = AT_START; end <= AT_END; end++)
        while (call->builtin->variant & end &&
               strip_one(call->run, &string.text, end, set.bytes ? &set : NULL)) {
        }
    return string;
}

static bool is_not_space(int32_t character) { return !is_python_space(character); }

static Value split(const Call *call) {
    Value parts = NO_ITEMS;
    Slice rest = call->self.text;
    bool by_space = !is_given(call->at[0]);
    Slice separator = by_space ? slice_of(" ") : require_string(call, call->at[0]).text;
    if (separator.n == 0) return jinja_fail(call->run, "it splits at the empty string");
    int64_t limit = integer_or(call, call->at[1], -1);
    for (jinja_spend(call->run, rest.n); !call->run->failed; limit -= limit > 0) {
        if (by_space) rest = slice_trim_start(rest, is_python_space);
        if (by_space && rest.n == 0) break;
        size_t end = limit == 0 ? rest.n
                     : by_space ? rest.n - slice_trim_start(rest, is_not_space).n
                                : slice_find(rest, separator);
        list_push(call->run, &parts, string_part(call->self, slice_before(rest, end)));
        if (end == rest.n) break;
        rest = slice_from(rest, by_space ? end : end + separator.n);
    }
    return parts;
}

/* The argument is one string or a tuple of them. */
static Value has_affix(const Call *call) {
    Slice text = call->self.text;
    bool is_list = call->at[0].kind == VALUE_LIST;
    const Value *affixes = is_list ? call->at[0].items : call->at;
    for (size_t i = 0; i < (is_list ? call->at[0].n : 1); i++) {
        Slice affix = require_string(call, affixes[i]).text;
        if (!jinja_spend(call->run, 1 + affix.n) || affix.n > text.n) continue;
        size_t at = call->builtin->variant == AT_END ? text.n - affix.n : 0;
        if (memcmp(text.bytes + at, affix.bytes, affix.n) == 0) return value_of_bool(true);
    }
    return value_of_bool(false);
}

static Value find(const Call *call) {
    Slice text = call->self.text, needle = require_string(call, call->at[0]).text;
    size_t at = jinja_spend(call->run, text.n) ? slice_find(text, needle) : 0;
    if (at == text.n && needle.n > 0) return value_of_integer(-1);
    return value_of_integer(value_length(call->run, value_of_text(slice_before(text, at))));
}

static Value replace(const Call *call) {
    JinjaRun *run = call->run;
    if (was_left_out(call->at[1])) return misuse(call, call->at[1]);
    return string_replace(run, value_to_string(run, call->self), value_to_string(run, call->at[0]),
                          value_to_string(run, call->at[1]), integer_or(call, call->at[2], -1));
}

enum { CASE_LOWER, CASE_UPPER, CASE_CAPITALIZE, CASE_TITLE };

/* Character by character, so without Python's special cases, such as final sigma and ligatures. */
static Value in_case(JinjaRun *run, Value string, unsigned wanted) {
    Value result = value_of_string("");
    bool starts_word = true;
    for (Slice rest = string.text; rest.n > 0 && !run->failed;) {
        size_t at = string.text.n - rest.n;
        int32_t old = slice_next(&rest);
        int32_t new = wanted == CASE_UPPER                 ? utf8proc_toupper(old)
                      : wanted != CASE_LOWER &&starts_word ? utf8proc_totitle(old)
                                                           : utf8proc_tolower(old);
        starts_word = wanted == CASE_TITLE && utf8proc_tolower(old) == utf8proc_toupper(old);
        uint8_t bytes[4];
        Slice piece = {(const char *)bytes, (size_t)utf8proc_encode_char(new, bytes)};
        bool from_template = string.buffer && string_origins(string)[at];
        string_append(run, &result,
                      from_template ? value_of_literal(run, piece) : value_of_text(piece));
    }
    return result;
}

static Value change_case(const Call *call) {
    return in_case(call->run, value_to_string(call->run, call->self), call->builtin->variant);
}

static Value to_json(const Call *call) {
    Value indent = call->at[1], separators = call->at[2];
    if (value_is_integer(indent))
        indent = value_operate(call->run, value_of_string(" "), OP_MULTIPLY, indent);
    JsonStyle style = {.indent = indent,
                       .item_separator = value_of_string(is_given(indent) ? "," : ", "),
                       .key_separator = value_of_string(": "),
                       .ensure_ascii = value_is_true(call->at[0]),
                       .sort_keys = value_is_true(call->at[3])};
    if (is_given(separators)) {
        if (separators.kind != VALUE_LIST || separators.n != 2) return misuse(call, separators);
        style.item_separator = require_string(call, separators.items[0]);
        style.key_separator = require_string(call, separators.items[1]);
    }
    return value_to_json(call->run, call->self, &style);
}

/* `int` and `float`. What is no number gives the default. */
static Value to_number(const Call *call) {
    Value number = call->self;
    bool to_float = call->builtin->variant == VALUE_FLOAT;
    if (number.kind == VALUE_UNDEFINED || number.kind == VALUE_BIG_INTEGER)
        return misuse(call, number);
    if (number.kind == VALUE_STRING && jinja_spend(call->run, number.text.n)) {
        char *literal = text_trim(number.text.bytes, number.text.n), *end = NULL;
        double real = strtod(literal, &end);
        if (*literal && !*end && !strpbrk(literal, "xX")) number = value_of_float(real);
        free(literal);
    }
    if (value_is_integer(number))
        return to_float ? value_of_float((double)number.integer) : value_of_integer(number.integer);
    if (number.kind != VALUE_FLOAT && !was_left_out(call->at[0])) return call->at[0];
    double real = number.kind == VALUE_FLOAT ? number.real : 0;
    if (to_float) return value_of_float(real);
    return real > -0x1p53 && real < 0x1p53 ? value_of_integer((int64_t)real) : misuse(call, number);
}

/* Lists and dicts. */

static Value length(const Call *call) {
    return value_of_integer(value_length(call->run, call->self));
}

static Value to_list(const Call *call) {
    Value list = value_to_list(call->run, call->self);
    list.subtype = SUBTYPE_PLAIN;
    return list;
}

static Value first_or_last(const Call *call) {
    Value sequence = call->self.kind == VALUE_STRING ? call->self : to_list(call);
    return value_item(call->run, sequence,
                      value_of_integer(call->builtin->variant == AT_END ? -1 : 0));
}

static Value reverse(const Call *call) {
    Value none = {.kind = VALUE_NONE};
    Value sequence = call->self.kind == VALUE_STRING ? call->self : to_list(call);
    return value_slice(call->run, sequence, none, none, value_of_integer(-1));
}

static Value or_default(const Call *call) {
    bool missing = value_is_true(call->at[1]) ? !value_is_true(call->self)
                                              : call->self.kind == VALUE_UNDEFINED;
    return !missing ? call->self : was_left_out(call->at[0]) ? value_of_string("") : call->at[0];
}

/* item.a.b, for the `path` "a.b"; the item itself if no path is given. */
static Value follow(JinjaRun *run, Value item, Value path) {
    if (path.kind != VALUE_STRING) return is_given(path) ? value_item(run, item, path) : item;
    for (Slice rest = path.text; jinja_spend(run, rest.n);) {
        size_t dot = slice_find(rest, slice_of("."));
        item = value_item(run, item, value_of_text(slice_before(rest, dot)));
        if (dot == rest.n) break;
        rest = slice_from(rest, dot + 1);
    }
    return item;
}

static Value join(const Call *call) {
    JinjaRun *run = call->run;
    bool is_method = call->builtin->uses == AS_STRING_METHOD;
    Value items = value_to_list(run, is_method ? call->at[0] : call->self);
    Value separator = value_to_string(run, is_method ? call->self : call->at[0]);
    Value joined = value_of_string("");
    for (size_t i = 0; i < items.n && jinja_spend(run, sizeof items); i++) {
        if (i > 0) string_append(run, &joined, separator);
        string_append(run, &joined, value_to_string(run, follow(run, items.items[i], call->at[1])));
    }
    return joined;
}

static Value get(const Call *call) {
    const Value *found = dict_find(call->run, call->self, call->at[0]);
    return found ? *found : was_left_out(call->at[1]) ? (Value){.kind = VALUE_NONE} : call->at[1];
}

enum { MEMBER_PAIRS, MEMBER_VALUES };

static Value members(const Call *call) {
    Value dict = call->self, list = call->builtin->uses == AS_FILTER ? GENERATOR : NO_ITEMS;
    if (dict.kind == VALUE_UNDEFINED) return list;
    if (dict.kind != VALUE_DICT) return misuse(call, dict);
    for (size_t i = 0; i < dict.n && !call->run->failed; i += 2)
        list_push(call->run, &list,
                  call->builtin->variant == MEMBER_VALUES
                      ? dict.items[i + 1]
                      : tuple_of_pair(call->run, dict.items[i], dict.items[i + 1]));
    return list;
}

/* What `sort` and `unique` compare. */
static Value comparison_keys(JinjaRun *run, Value items, Value path, Value case_sensitive) {
    Value keys = NO_ITEMS;
    for (size_t i = 0; i < items.n && !run->failed; i++) {
        Value key = follow(run, items.items[i], path);
        bool folds = key.kind == VALUE_STRING && !value_is_true(case_sensitive);
        list_push(run, &keys, folds ? in_case(run, key, CASE_LOWER) : key);
    }
    return keys;
}

static Value sort(const Call *call) {
    Value items = to_list(call), keys = comparison_keys(call->run, items, call->at[2], call->at[1]);
    return list_sorted(call->run, items, keys, value_is_true(call->at[0]));
}

static Value sort_by_key(const Call *call) {
    if (call->self.kind != VALUE_DICT) return misuse(call, call->self);
    Value keys = comparison_keys(call->run, to_list(call), (Value){0}, call->at[0]);
    return list_sorted(call->run, members(call), keys, false);
}

static Value unique(const Call *call) {
    JinjaRun *run = call->run;
    Value items = to_list(call), keys = comparison_keys(run, items, call->at[1], call->at[0]);
    Value seen = NO_MEMBERS, kept = GENERATOR;
    for (size_t i = 0; i < keys.n && !run->failed; i++) {
        size_t n_seen = seen.n;
        dict_set(run, &seen, keys.items[i], value_of_bool(true));
        if (seen.n > n_seen) list_push(run, &kept, items.items[i]);
    }
    return kept;
}

/* Applies the filter or test that argument `index` names, with the arguments after it. */
static Value apply_named(const Call *call, size_t index, JinjaUse use, Value item) {
    Value rest = call->arguments;
    if (index >= rest.n) return use == AS_TEST ? item : misuse(call, (Value){0});
    Slice name = require_string(call, rest.items[index]).text;
    const JinjaBuiltin *builtin = builtin_find(name, use);
    if (!builtin) return jinja_fail(call->run, "\"%.*s\" is not supported", JINJA_QUOTE(name));
    rest.items += index + 1;
    rest.n -= index + 1;
    return builtin_call(call->run, builtin, item, rest, call->keywords);
}

static Value map(const Call *call) {
    JinjaRun *run = call->run;
    const Value *path = dict_find(run, call->keywords, value_of_string("attribute"));
    const Value *fallback = dict_find(run, call->keywords, value_of_string("default"));
    Value items = value_is_true(call->self) ? to_list(call) : NO_ITEMS, results = GENERATOR;
    for (size_t i = 0; i < items.n && !run->failed; i++) {
        Value result = path ? follow(run, items.items[i], *path)
                            : apply_named(call, 0, AS_FILTER, items.items[i]);
        list_push(run, &results, fallback && result.kind == VALUE_UNDEFINED ? *fallback : result);
    }
    return results;
}

enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

static Value select_items(const Call *call) {
    bool rejects = call->builtin->variant & REJECTS,
         has_path = call->builtin->variant & BY_ATTRIBUTE;
    if (has_path && call->arguments.n == 0) return misuse(call, (Value){0});
    Value items = value_is_true(call->self) ? to_list(call) : NO_ITEMS, kept = GENERATOR;
    for (size_t i = 0; i < items.n && jinja_spend(call->run, sizeof items); i++) {
        Value tested =
            follow(call->run, items.items[i], has_path ? call->arguments.items[0] : (Value){0});
        if (value_is_true(apply_named(call, has_path, AS_TEST, tested)) != rejects)
            list_push(call->run, &kept, items.items[i]);
    }
    return kept;
}

/* Tests. */

#define KIND(name) (1U << VALUE_##name)

static Value has_kind(const Call *call) {
    return value_of_bool(call->builtin->variant & 1U << call->self.kind);
}

static Value is_flag(const Call *call) {
    return value_of_bool(call->self.kind == VALUE_BOOL &&
                         call->self.integer == call->builtin->variant);
}

static Value is_same(const Call *call) {
    Value other = call->at[0];
    if (other.kind != VALUE_NONE && other.kind != VALUE_BOOL) return misuse(call, other);
    return value_of_bool(call->self.kind == other.kind &&
                         value_is_true(call->self) == value_is_true(other));
}

static Value has_parity(const Call *call) {
    if (!value_is_integer(call->self)) return misuse(call, call->self);
    return value_of_bool((call->self.integer & 1) == call->builtin->variant);
}

static Value relates(const Call *call) {
    return value_operate(call->run, call->self, (JinjaOperator)call->builtin->variant, call->at[0]);
}

/* Global functions. */

static Value range(const Call *call) {
    bool has_start = !was_left_out(call->at[1]);
    int64_t at = has_start ? integer_or(call, call->at[0], 0) : 0;
    int64_t stop = integer_or(call, call->at[has_start], 0),
            step = integer_or(call, call->at[2], 1);
    if (step == 0) return jinja_fail(call->run, "the step of a range is 0");
    Value list = NO_ITEMS;
    while ((step > 0 ? at < stop : at > stop) && !call->run->failed) {
        list_push(call->run, &list, value_of_integer(at));
        if (__builtin_add_overflow(at, step, &at)) break;
    }
    return list;
}

/* `dict` and `namespace`: a copy of the dict that may come first, updated by the keywords. */
static Value collect(const Call *call) {
    Value dict = NO_MEMBERS;
    if (call->arguments.n > 0) dict_update(call->run, &dict, call->arguments.items[0]);
    dict_update(call->run, &dict, call->keywords);
    if (call->builtin->variant == VALUE_DICT) return dict;
    JinjaScope *scope = jinja_allocate(call->run, sizeof *scope);
    scope->variables = dict;
    return (Value){.kind = VALUE_NAMESPACE, .scope = scope};
}

static Value raise_exception(const Call *call) {
    Slice message = value_to_string(call->run, call->at[0]).text;
    call->run->raised = !call->run->failed;
    return jinja_fail(call->run, "it raises \"%.*s\"", (int)MIN(message.n, 500), message.bytes);
}

/* Only fields that do not depend on the time zone. */
static Value format_today(const Call *call) {
    Slice given = require_string(call, call->at[0]).text;
    char *format = text_repair(given.bytes, MIN(given.n, 200)), date[1024];
    bool known = given.n <= 200 && jinja_spend(call->run, sizeof date);
    for (const char *at = format; known && (at = strchr(at, '%')); at++) {
        at += at[1] == '-' ? 2 : 1;
        known = *at && strchr("aAbBdeFHIjmMpSTyY%", *at);
    }
    struct tm today = {0};
    strptime(JINJA_TODAY, "%d %b %Y", &today);
    size_t n_bytes = known ? strftime(date, sizeof date, format, &today) : 0;
    free(format);
    if (!known)
        return jinja_fail(call->run, "the date format \"%.*s\" is not supported",
                          JINJA_QUOTE(given));
    Value result = value_of_string("");
    string_append(call->run, &result, value_of_text((Slice){date, n_bytes}));
    return result;
}

static const JinjaBuiltin BUILTINS[] = {
    {"string", AS_FILTER, to_string, {0}, SUBTYPE_PLAIN},
    {"safe", AS_FILTER, to_string, {0}, SUBTYPE_MARKUP},
    {"trim", AS_FILTER, strip, {"chars"}, AT_START | AT_END},
    {"strip", AS_STRING_METHOD, strip, {"chars"}, AT_START | AT_END},
    {"lstrip", AS_STRING_METHOD, strip, {"chars"}, AT_START},
    {"rstrip", AS_STRING_METHOD, strip, {"chars"}, AT_END},
    {"split", AS_STRING_METHOD, split, {"sep", "maxsplit"}, 0},
    {"startswith", AS_STRING_METHOD, has_affix, {"prefix"}, AT_START},
    {"endswith", AS_STRING_METHOD, has_affix, {"suffix"}, AT_END},
    {"find", AS_STRING_METHOD, find, {"sub"}, 0},
    {"replace", AS_FILTER | AS_STRING_METHOD, replace, {"old", "new", "count"}, 0},
    {"lower", AS_FILTER | AS_STRING_METHOD, change_case, {0}, CASE_LOWER},
    {"upper", AS_FILTER | AS_STRING_METHOD, change_case, {0}, CASE_UPPER},
    {"capitalize", AS_FILTER | AS_STRING_METHOD, change_case, {0}, CASE_CAPITALIZE},
    {"title", AS_STRING_METHOD, change_case, {0}, CASE_TITLE},
    {"tojson", AS_FILTER, to_json, {"ensure_ascii", "indent", "separators", "sort_keys"}, 0},
    {"int", AS_FILTER, to_number, {"default"}, VALUE_INTEGER},
    {"float", AS_FILTER, to_number, {"default"}, VALUE_FLOAT},

    {"length", AS_FILTER, length, {0}, 0},
    {"count", AS_FILTER, length, {0}, 0},
    {"list", AS_FILTER, to_list, {0}, 0},
    {"first", AS_FILTER, first_or_last, {0}, AT_START},
    {"last", AS_FILTER, first_or_last, {0}, AT_END},
    {"reverse", AS_FILTER, reverse, {0}, 0},
    {"default", AS_FILTER, or_default, {"default_value", "boolean"}, 0},
    {"d", AS_FILTER, or_default, {"default_value", "boolean"}, 0},
    {"join", AS_FILTER, join, {"d", "attribute"}, 0},
    {"join", AS_STRING_METHOD, join, {"iterable"}, 0},
    {"get", AS_DICT_METHOD, get, {"key", "default"}, 0},
    {"keys", AS_DICT_METHOD, to_list, {0}, 0},
    {"values", AS_DICT_METHOD, members, {0}, MEMBER_VALUES},
    {"items", AS_DICT_METHOD, members, {0}, MEMBER_PAIRS},
    {"items", AS_FILTER, members, {0}, MEMBER_PAIRS},
    {"dictsort", AS_FILTER, sort_by_key, {"case_sensitive"}, MEMBER_PAIRS},
    {"sort", AS_FILTER, sort, {"reverse", "case_sensitive", "attribute"}, 0},
    {"unique", AS_FILTER, unique, {"case_sensitive", "attribute"}, 0},
    {"map", AS_FILTER, map, {"*"}, 0},
    {"select", AS_FILTER, select_items, {"*"}, 0},
    {"reject", AS_FILTER, select_items, {"*"}, REJECTS},
    {"selectattr", AS_FILTER, select_items, {"*"}, BY_ATTRIBUTE},
    {"rejectattr", AS_FILTER, select_items, {"*"}, BY_ATTRIBUTE | REJECTS},

    {"defined", AS_TEST, has_kind, {0}, ~KIND(UNDEFINED)},
    {"undefined", AS_TEST, has_kind, {0}, KIND(UNDEFINED)},
    {"none", AS_TEST, has_kind, {0}, KIND(NONE)},
    {"boolean", AS_TEST, has_kind, {0}, KIND(BOOL)},
    {"integer", AS_TEST, has_kind, {0}, KIND(INTEGER) | KIND(BIG_INTEGER)},
    {"float", AS_TEST, has_kind, {0}, KIND(FLOAT)},
    {"number",
     AS_TEST,
     has_kind,
     {0},
     KIND(BOOL) | KIND(INTEGER) | KIND(BIG_INTEGER) | KIND(FLOAT)},
    {"string", AS_TEST, has_kind, {0}, KIND(STRING)},
    {"mapping", AS_TEST, has_kind, {0}, KIND(DICT)},
    {"iterable", AS_TEST, has_kind, {0}, KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(DICT)},
    {"sequence", AS_TEST, has_kind, {0}, KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(DICT)},
    {"true", AS_TEST, is_flag, {0}, true},
    {"false", AS_TEST, is_flag, {0}, false},
    {"sameas", AS_TEST, is_same, {"other"}, 0},
    {"even", AS_TEST, has_parity, {0}, 0},
    {"odd", AS_TEST, has_parity, {0}, 1},
    {"equalto", AS_TEST, relates, {"other"}, OP_EQUAL},
    {"eq", AS_TEST, relates, {"other"}, OP_EQUAL},
    {"==", AS_TEST, relates, {"other"}, OP_EQUAL},
    {"ne", AS_TEST, relates, {"other"}, OP_NOT_EQUAL},
    {"!=", AS_TEST, relates, {"other"}, OP_NOT_EQUAL},
    {"in", AS_TEST, relates, {"seq"}, OP_IN},

    {"range", AS_FUNCTION, range, {"start", "stop", "step"}, 0},
    {"dict", AS_FUNCTION, collect, {"*"}, VALUE_DICT},
    {"namespace", AS_FUNCTION, collect, {"*"}, VALUE_NAMESPACE},
    {"raise_exception", AS_FUNCTION, raise_exception, {"message"}, 0},
    {"strftime_now", AS_FUNCTION, format_today, {"format"}, 0},
};

const JinjaBuiltin *builtin_find(Slice name, unsigned uses) {
    for (size_t i = 0; i < COUNT_OF(BUILTINS); i++)
        if (BUILTINS[i].uses & uses && slice_equal(name, BUILTINS[i].name)) return &BUILTINS[i];
    return NULL;
}

bool builtin_is_method_of(const JinjaBuiltin *builtin, Value owner) {
    return builtin && ((owner.kind == VALUE_STRING && builtin->uses & AS_STRING_METHOD) ||
                       (owner.kind == VALUE_DICT && builtin->uses & AS_DICT_METHOD));
}

static void bind_arguments(Call *call) {
    const char *const *parameters = call->builtin->parameters;
    size_t n_bound = 0;
    for (size_t i = 0; i < MAX_PARAMETERS && parameters[i]; i++) {
        const Value *given = i < call->arguments.n ? &call->arguments.items[i]
                                                   : dict_find(call->run, call->keywords,
                                                               value_of_string(parameters[i]));
        if (given) call->at[i] = *given;
        n_bound += given != NULL;
    }
    if (n_bound < call->arguments.n + call->keywords.n / 2)
        jinja_fail(call->run, "\"%s\" is not supported with these arguments", call->builtin->name);
}

Value builtin_call(JinjaRun *run, const JinjaBuiltin *builtin, Value self, Value arguments,
                   Value keywords) {
    Call call = {run, builtin, self, arguments, keywords, {{0}}};
    if (builtin->parameters[0] == NULL || *builtin->parameters[0] != '*') bind_arguments(&call);
    Value result = jinja_descend(run) && jinja_spend(run, WORK_PER_CALL) ? builtin->function(&call)
                                                                         : (Value){0};
    run->depth_left++;
    return result;
}
