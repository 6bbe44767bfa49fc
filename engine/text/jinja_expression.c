#include "engine/text/jinja_expression.h"

#include <ctype.h>

static bool is_name_character(int32_t character) {
    return character < 0x80 && (isalnum(character) || character == '_');
}

Slice code_name(Slice *code) {
    Slice start = slice_trim_start(*code, is_python_space);
    *code = slice_trim_start(start, is_name_character);
    return slice_before(start, start.n - code->n);
}

static bool is_next(Slice code, const char *token) {
    if (is_name_character(token[0])) return slice_equal(code_name(&code), token);
    return slice_starts_with(slice_trim_start(code, is_python_space), token);
}

bool code_accept(Slice *code, const char *token) {
    if (!is_next(*code, token)) return false;
    *code = slice_from(slice_trim_start(*code, is_python_space), strlen(token));
    return true;
}

void code_expect(JinjaRun *run, Slice *code, const char *token) {
    if (!code_accept(code, token)) jinja_fail(run, "unsupported syntax at", *code);
}

/* Takes the first of the tokens that is next, and returns it; or NULL. */
static const char *accept_any(Slice *code, const char *const *tokens, size_t n_tokens) {
    for (size_t i = 0; i < n_tokens; i++)
        if (code_accept(code, tokens[i])) return tokens[i];
    return NULL;
}

Value jinja_look_up(JinjaRun *run, Slice name) {
    jinja_spend(run, run->bindings.n);
    for (size_t i = run->bindings.n; i-- > 0;) {
        const Binding *binding = &run->bindings.items[i];
        if (binding->name.n == name.n && memcmp(binding->name.bytes, name.bytes, name.n) == 0)
            return binding->value;
    }
    return NULL;
}

/* After the opening quote. */
static Value read_string(JinjaRun *run, Slice *code, const char *quote) {
    static const char escapes[] = "nrt\\'\"", meanings[] = "\n\r\t\\'\"";
    Text text = {0};
    while (code->n > 0 && !slice_starts_with(*code, quote)) {
        int32_t character = slice_next(code);
        if (character == '\\' && code->n > 0) {
            const char *escape = strchr(escapes, code->bytes[0]);
            if (!escape) break;
            character = (uint8_t)meanings[escape - escapes];
            slice_next(code);
        }
        text_add_character(&text, character);
    }
    code_expect(run, code, quote);
    Value value = value_of_slice(run, slice_of_text(&text));
    VEC_FREE(&text);
    return value;
}

/* After "namespace(". */
static Value read_namespace(JinjaRun *run, Slice *code) {
    cJSON *object = value_keep(run, cJSON_CreateObject());
    while (!run->failed && !code_accept(code, ")")) {
        Slice name = code_name(code);
        code_expect(run, code, "=");
        value_set_member(run, object, name, code_evaluate(run, code));
        if (!is_next(*code, ")")) code_expect(run, code, ",");
    }
    return object;
}

static Value read_word(JinjaRun *run, Slice *code) {
    Slice word = code_name(code);
    if (word.n == 0) return jinja_fail(run, "unsupported syntax at", *code);
    if (isdigit((uint8_t)word.bytes[0])) {
        char *end = NULL;
        long number = strtol(word.bytes, &end, 10);
        return end == code->bytes ? value_of_number(run, (double)number) : jinja_refuse(run, word);
    }
    if (slice_equal(word, "true") || slice_equal(word, "True")) return value_of_bool(run, true);
    if (slice_equal(word, "false") || slice_equal(word, "False")) return value_of_bool(run, false);
    if (slice_equal(word, "none") || slice_equal(word, "None"))
        return value_keep(run, cJSON_CreateNull());
    if (!code_accept(code, "(")) return jinja_look_up(run, word);
    if (slice_equal(word, "namespace")) return read_namespace(run, code);
    return jinja_fail(run, "it calls", word);
}

static Value read_atom(JinjaRun *run, Slice *code) {
    if (code_accept(code, "'")) return read_string(run, code, "'");
    if (code_accept(code, "\"")) return read_string(run, code, "\"");
    if (code_accept(code, "-"))
        return value_operate(run, value_of_number(run, 0), "-", read_word(run, code));
    if (!code_accept(code, "(")) return read_word(run, code);
    Value value = code_evaluate(run, code);
    code_expect(run, code, ")");
    return value;
}

/* After "[". */
static Value read_subscript(JinjaRun *run, Slice *code, Value container) {
    enum { START, STOP, STEP, MAX_PARTS };
    Value parts[MAX_PARTS] = {NULL};
    size_t n_parts = 0;
    do {
        if (!is_next(*code, ":") && !is_next(*code, "]")) parts[n_parts] = code_evaluate(run, code);
    } while (++n_parts < MAX_PARTS && code_accept(code, ":"));
    code_expect(run, code, "]");
    return n_parts == 1 ? value_item(run, container, parts[0])
                        : value_range(run, container, parts[START], parts[STOP], parts[STEP]);
}

/* After ".". */
static Value read_member(JinjaRun *run, Slice *code, Value owner) {
    Slice name = code_name(code);
    if (!code_accept(code, "(")) return value_item(run, owner, value_of_slice(run, name));
    Value argument = is_next(*code, ")") ? NULL : code_evaluate(run, code);
    code_expect(run, code, ")");
    return value_method(run, owner, name, argument);
}

static Value negate_if(JinjaRun *run, bool negated, Value value) {
    return negated ? value_of_bool(run, !value_is_true(value)) : value;
}

static Value read_operand(JinjaRun *run, Slice *code) {
    Value value = read_atom(run, code);
    while (!run->failed) {
        if (code_accept(code, "[")) {
            value = read_subscript(run, code, value);
        } else if (code_accept(code, ".")) {
            value = read_member(run, code, value);
        } else if (code_accept(code, "|")) {
            value = value_filter(run, value, code_name(code));
        } else if (code_accept(code, "is")) {
            bool negated = code_accept(code, "not");
            value = negate_if(run, negated, value_test(run, value, code_name(code)));
        } else {
            break;
        }
    }
    return value;
}

static Value read_sum(JinjaRun *run, Slice *code) {
    static const char *const signs[] = {"+", "-", "~"};
    Value value = read_operand(run, code);
    while (!run->failed) {
        const char *sign = accept_any(code, signs, COUNT_OF(signs));
        if (!sign) break;
        value = value_operate(run, value, sign, read_operand(run, code));
    }
    return value;
}

static Value read_comparison(JinjaRun *run, Slice *code) {
    static const char *const signs[] = {"==", "!=", "<=", ">=", "<", ">", "in"};
    bool negated = code_accept(code, "not");
    Value value = read_sum(run, code);
    if (code_accept(code, "not")) {
        code_expect(run, code, "in");
        return negate_if(run, !negated, value_operate(run, value, "in", read_sum(run, code)));
    }
    const char *sign = accept_any(code, signs, COUNT_OF(signs));
    if (sign) value = value_operate(run, value, sign, read_sum(run, code));
    return negate_if(run, negated, value);
}

typedef Value Reader(JinjaRun *run, Slice *code);

/* Reads an operand, and returns it if it is `used`, or else `otherwise`. */
static Value read_if(JinjaRun *run, Slice *code, Reader *read, bool used, Value otherwise) {
    run->n_unused += !used;
    Value value = read(run, code);
    run->n_unused -= !used;
    return used ? value : otherwise;
}

static Value read_conjunction(JinjaRun *run, Slice *code) {
    Value value = read_comparison(run, code);
    while (!run->failed && code_accept(code, "and"))
        value = read_if(run, code, read_comparison, value_is_true(value), value);
    return value;
}

static Value read_disjunction(JinjaRun *run, Slice *code) {
    Value value = read_conjunction(run, code);
    while (!run->failed && code_accept(code, "or"))
        value = read_if(run, code, read_conjunction, !value_is_true(value), value);
    return value;
}

static Value read_conditional(JinjaRun *run, Slice *code) {
    Value value = read_disjunction(run, code);
    if (!code_accept(code, "if")) return value;
    bool holds = value_is_true(read_disjunction(run, code));
    if (code_accept(code, "else")) return read_if(run, code, code_evaluate, !holds, value);
    return holds ? value : NULL;
}

Value code_evaluate(JinjaRun *run, Slice *code) {
    Value value = jinja_descend(run) ? read_conditional(run, code) : NULL;
    run->depth--;
    return value;
}
