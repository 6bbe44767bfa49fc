#include "engine/text/jinja_values.h"

/* Work is about a byte of template read or of value made. */
enum { MAX_WORK = 4 << 20, MAX_DEPTH = 64, MAX_QUOTED_BYTES = 40 };

Value jinja_fail(JinjaRun *run, const char *problem, Slice where) {
    if (!run->failed) {
        char *quoted = text_repair(where.bytes, MIN(where.n, (size_t)MAX_QUOTED_BYTES));
        error_write(run->err, where.n > 0 ? "%s \"%s\"" : "%s", problem, quoted);
        free(quoted);
    }
    run->failed = true;
    return NULL;
}

Value jinja_refuse(JinjaRun *run, Slice operation) {
    return run->n_unused > 0 ? NULL : jinja_fail(run, "unsupported use of", operation);
}

bool jinja_spend(JinjaRun *run, size_t work) {
    run->work += work;
    if (run->work > MAX_WORK) jinja_fail(run, "it takes too much work", slice_of(""));
    return !run->failed;
}

bool jinja_descend(JinjaRun *run) {
    if (++run->depth > MAX_DEPTH) jinja_fail(run, "it is nested too deeply", slice_of(""));
    return !run->failed;
}

cJSON *value_keep(JinjaRun *run, cJSON *json) {
    jinja_spend(run, sizeof *json);
    cJSON_AddItemToArray(run->made, json);
    return json;
}

Value value_of_bool(JinjaRun *run, bool flag) { return value_keep(run, cJSON_CreateBool(flag)); }

Value value_of_number(JinjaRun *run, double number) {
    return value_keep(run, cJSON_CreateNumber(number));
}

static cJSON *create_string(JinjaRun *run, Slice text) {
    char *string = text_format("%.*s", jinja_spend(run, text.n) ? (int)text.n : 0, text.bytes);
    cJSON *json = cJSON_CreateString(string);
    free(string);
    return json;
}

Value value_of_slice(JinjaRun *run, Slice text) {
    return value_keep(run, create_string(run, text));
}

static bool is_string(Value value) { return value && cJSON_IsString(value); }
static bool is_number(Value value) { return value && cJSON_IsNumber(value); }
static bool is_list(Value value) { return value && cJSON_IsArray(value); }

/* For an operation that may read all of its operand, however little it makes. */
static void spend_reading(JinjaRun *run, Value value) {
    if (!value || !jinja_spend(run, 1)) return;
    if (is_string(value)) jinja_spend(run, strlen(value->valuestring));
    for (Value item = value->child; item && !run->failed; item = item->next) {
        if (item->string) jinja_spend(run, strlen(item->string));
        spend_reading(run, item);
    }
}

void value_set_member(JinjaRun *run, cJSON *object, Slice name, Value member) {
    /* With no containers as members, no value can hold itself or nest without bound. */
    if (!member || is_list(member) || cJSON_IsObject(member)) {
        jinja_refuse(run, name);
        return;
    }
    const char *key = value_of_slice(run, name)->valuestring;
    jinja_spend(run, (size_t)cJSON_GetArraySize(object) +
                         (is_string(member) ? strlen(member->valuestring) : 0));
    cJSON *old = cJSON_DetachItemFromObjectCaseSensitive(object, key);
    if (old) value_keep(run, old);
    cJSON_AddItemToObject(object, key, cJSON_Duplicate(member, false));
}

bool value_is_true(Value value) {
    if (is_string(value)) return value->valuestring[0] != '\0';
    if (is_number(value)) return value->valuedouble != 0;
    return value && (cJSON_IsTrue(value) || value->child);
}

Value value_item(JinjaRun *run, Value container, Value key) {
    int n_items = cJSON_GetArraySize(container);
    jinja_spend(run, (size_t)n_items);
    spend_reading(run, key);
    if (cJSON_IsObject(container) && is_string(key))
        return cJSON_GetObjectItemCaseSensitive(container, key->valuestring);
    if (is_list(container) && is_number(key))
        return cJSON_GetArrayItem(container, key->valueint + (key->valueint < 0 ? n_items : 0));
    return jinja_refuse(run, slice_of(is_string(key) ? key->valuestring : "[]"));
}

static int range_bound(Value bound, int n_items, int fallback) {
    if (!bound) return fallback;
    return bound->valueint < 0 ? MAX(0, n_items + bound->valueint) : MIN(n_items, bound->valueint);
}

Value value_range(JinjaRun *run, Value list, Value start, Value stop, Value step) {
    bool reversed = is_number(step) && step->valueint == -1 && !start && !stop;
    if (!is_list(list) || (start && !is_number(start)) || (stop && !is_number(stop)) ||
        (step && !reversed))
        return jinja_refuse(run, slice_of("[:]"));
    int n_items = cJSON_GetArraySize(list), end = range_bound(stop, n_items, n_items);
    cJSON *range = value_keep(run, cJSON_CreateArray());
    for (int i = range_bound(start, n_items, 0);
         i < end && jinja_spend(run, sizeof *range + (size_t)n_items); i++)
        cJSON_AddItemReferenceToArray(range,
                                      cJSON_GetArrayItem(list, reversed ? n_items - 1 - i : i));
    return range;
}

static bool equal(Value a, Value b) { return a == b || cJSON_Compare(a, b, true); }

static Value contains(JinjaRun *run, Value container, Value item) {
    if (is_string(container) && is_string(item))
        return value_of_bool(run, strstr(container->valuestring, item->valuestring) != NULL);
    if (cJSON_IsObject(container)) return value_of_bool(run, value_item(run, container, item));
    if (!is_list(container)) return jinja_refuse(run, slice_of("in"));
    Value candidate = container->child;
    while (candidate && !equal(candidate, item)) candidate = candidate->next;
    return value_of_bool(run, candidate != NULL);
}

static Value calculate(JinjaRun *run, double left, const char *name, double right) {
    if (text_equal(name, "+")) return value_of_number(run, left + right);
    if (text_equal(name, "-")) return value_of_number(run, left - right);
    if (text_equal(name, "<")) return value_of_bool(run, left < right);
    if (text_equal(name, "<=")) return value_of_bool(run, left <= right);
    if (text_equal(name, ">")) return value_of_bool(run, left > right);
    if (text_equal(name, ">=")) return value_of_bool(run, left >= right);
    return jinja_refuse(run, slice_of(name));
}

Value value_operate(JinjaRun *run, Value left, const char *operator_name, Value right) {
    spend_reading(run, left);
    spend_reading(run, right);
    if (text_equal(operator_name, "==")) return value_of_bool(run, equal(left, right));
    if (text_equal(operator_name, "!=")) return value_of_bool(run, !equal(left, right));
    if (text_equal(operator_name, "in")) return contains(run, right, left);
    if (is_number(left) && is_number(right))
        return calculate(run, left->valuedouble, operator_name, right->valuedouble);
    if (!is_string(left) || !is_string(right) || !strchr("+~", operator_name[0]))
        return jinja_refuse(run, slice_of(operator_name));
    char *joined = text_format("%s%s", left->valuestring, right->valuestring);
    Value value = value_of_slice(run, slice_of(joined));
    free(joined);
    return value;
}

Value value_test(JinjaRun *run, Value value, Slice name) {
    if (slice_equal(name, "defined")) return value_of_bool(run, value != NULL);
    if (slice_equal(name, "undefined")) return value_of_bool(run, value == NULL);
    if (slice_equal(name, "none")) return value_of_bool(run, cJSON_IsNull(value));
    if (slice_equal(name, "string")) return value_of_bool(run, is_string(value));
    if (slice_equal(name, "true")) return value_of_bool(run, cJSON_IsTrue(value));
    if (slice_equal(name, "false")) return value_of_bool(run, cJSON_IsFalse(value));
    return jinja_refuse(run, name);
}

Value value_filter(JinjaRun *run, Value value, Slice name) {
    if (slice_equal(name, "trim")) return value_method(run, value, slice_of("strip"), NULL);
    if (!slice_equal(name, "length") || !is_list(value)) return jinja_refuse(run, name);
    int n_items = cJSON_GetArraySize(value);
    jinja_spend(run, (size_t)n_items);
    return value_of_number(run, n_items);
}

static Value split(JinjaRun *run, Slice text, const char *separator) {
    cJSON *parts = value_keep(run, cJSON_CreateArray());
    while (jinja_spend(run, sizeof *parts)) {
        size_t end = slice_find(text, separator);
        cJSON_AddItemToArray(parts, create_string(run, slice_before(text, end)));
        if (end == text.n) break;
        text = slice_from(text, end + strlen(separator));
    }
    return parts;
}

Value value_method(JinjaRun *run, Value value, Slice name, Value argument) {
    if (!is_string(value) || (argument && !is_string(argument))) return jinja_refuse(run, name);
    spend_reading(run, value);
    spend_reading(run, argument);
    Slice text = slice_of(value->valuestring);
    const char *given = argument ? argument->valuestring : NULL;
    if (!given || text_equal(given, "\n")) {
        CharacterTest *drop = given ? is_newline : is_python_space;
        if (slice_equal(name, "strip")) return value_of_slice(run, slice_trim(text, drop));
        if (slice_equal(name, "lstrip")) return value_of_slice(run, slice_trim_start(text, drop));
        if (slice_equal(name, "rstrip")) return value_of_slice(run, slice_trim_end(text, drop));
    }
    if (given && *given && slice_equal(name, "split")) return split(run, text, given);
    if (given && slice_equal(name, "startswith"))
        return value_of_bool(run, text_starts_with(text.bytes, given));
    if (given && slice_equal(name, "endswith"))
        return value_of_bool(run, text_ends_with(text.bytes, given));
    return jinja_refuse(run, name);
}
