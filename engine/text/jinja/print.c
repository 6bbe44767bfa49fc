/* print.c: values as text, byte for byte as Python's str() and json.dumps() write them. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <utf8proc.h>

#include "engine/text/jinja/value.h"

enum { MAX_NUMBER_BYTES = 48 };

typedef struct {
    JinjaRun *run;
    const JsonStyle *style;
    bool is_json; /* or else Python's repr() */
    Value out;
} Printer;

static void put(Printer *printer, const char *string) {
    string_append(printer->run, &printer->out, value_of_string(string));
}

/* The fewest digits that read back as `real`, in the form of "%e". */
static void shortest_digits(char digits[MAX_NUMBER_BYTES], double real) {
    for (int precision = 0;; precision++) {
        snprintf(digits, MAX_NUMBER_BYTES, "%.*e", precision, real);
        if (strtod(digits, NULL) == real) return;
        /* Doubles are twice as far apart above a power of two, so the next decimal up may do. */
        char *last = strchr(digits, 'e') - 1;
        if (*last == '9') continue;
        ++*last;
        if (strtod(digits, NULL) == real) return;
    }
}

static void print_float(Printer *printer, double real) {
    enum { WORK = 1024 };
    if (signbit(real) && !isnan(real)) put(printer, "-");
    if (!isfinite(real)) {
        put(printer, isnan(real) ? (printer->is_json ? "NaN" : "nan")
                                 : (printer->is_json ? "Infinity" : "inf"));
        return;
    }
    if (!jinja_spend(printer->run, WORK)) return;
    char digits[MAX_NUMBER_BYTES];
    shortest_digits(digits, fabs(real));
    const char *mark = strchr(digits, 'e');
    int exponent = (int)strtol(mark + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16) {
        int n_after_first = MAX(0, (int)(mark - digits) - 2);
        snprintf(digits, sizeof digits, "%.*f", MAX(1, n_after_first - exponent), fabs(real));
    }
    put(printer, digits);
}

static bool is_printable(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    return character == ' ' ||
           (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

/* Writes the character's escape, or returns false if it stands for itself. */
static bool find_escape(char escape[MAX_NUMBER_BYTES], const Printer *printer, int32_t character,
                        char quote) {
    static const char CONTROLS[] = "\b\f\n\r\t", LETTERS[] = "bfnrt";
    const char *control =
        character < ' ' ? strchr(printer->is_json ? CONTROLS : CONTROLS + 2, character) : NULL;
    unsigned code = (unsigned)character;
    if (control || character == quote || character == '\\')
        return sprintf(escape, "\\%c", control ? LETTERS[control - CONTROLS] : character);
    if (!printer->is_json)
        return !is_printable(character) && sprintf(escape,
                                                   code < 0x100     ? "\\x%02x"
                                                   : code < 0x10000 ? "\\u%04x"
                                                                    : "\\U%08x",
                                                   code);
    if (code >= ' ' && (code < 0x7F || !printer->style->ensure_ascii)) return false;
    if (code < 0x10000) return sprintf(escape, "\\u%04x", code);
    return sprintf(escape, "\\u%04x\\u%04x", 0xD800 + ((code - 0x10000) >> 10),
                   0xDC00 + (code & 0x3FF));
}

static void print_string(Printer *printer, Value string) {
    Slice plain = string.text; /* starts after the last escape */
    if (!jinja_spend(printer->run, plain.n)) return;
    bool double_quoted = printer->is_json ||
                         (memchr(plain.bytes, '\'', plain.n) && !memchr(plain.bytes, '"', plain.n));
    const char *quote = double_quoted ? "\"" : "'";
    put(printer, quote);
    for (Slice rest = plain; rest.n > 0;) {
        Slice before = slice_before(plain, plain.n - rest.n);
        char escape[MAX_NUMBER_BYTES];
        if (!find_escape(escape, printer, slice_next(&rest), *quote)) continue;
        string_append(printer->run, &printer->out, string_part(string, before));
        put(printer, escape);
        plain = rest;
    }
    string_append(printer->run, &printer->out, string_part(string, plain));
    put(printer, quote);
}

static void break_line(Printer *printer, int level) {
    if (printer->style->indent.kind != VALUE_STRING) return;
    put(printer, "\n");
    for (int i = 0; i < level && jinja_spend(printer->run, 1); i++)
        string_append(printer->run, &printer->out, printer->style->indent);
}

static void print_value(Printer *printer, Value value, int level);

static void print_member(Printer *printer, Value key, Value value, int level) {
    bool needs_quotes = printer->is_json && key.kind != VALUE_STRING;
    if (needs_quotes) put(printer, "\"");
    print_value(printer, key, level);
    if (needs_quotes) put(printer, "\"");
    string_append(printer->run, &printer->out, printer->style->key_separator);
    print_value(printer, value, level);
}

static void print_container(Printer *printer, Value container, int level) {
    JinjaRun *run = printer->run;
    bool is_dict = container.kind == VALUE_DICT;
    bool is_tuple = container.subtype == SUBTYPE_TUPLE && !printer->is_json;
    bool sorts = is_dict && printer->style->sort_keys;
    Value items = value_to_list(run, container);
    if (sorts) items = list_sorted(run, items, items, false);
    put(printer, is_dict ? "{" : is_tuple ? "(" : "[");
    for (size_t i = 0; i < items.n && jinja_spend(run, sizeof items); i++) {
        Value item = items.items[i];
        if (i > 0) string_append(run, &printer->out, printer->style->item_separator);
        break_line(printer, level + 1);
        if (is_dict)
            print_member(printer, item,
                         sorts ? value_item(run, container, item) : container.items[2 * i + 1],
                         level + 1);
        else
            print_value(printer, item, level + 1);
    }
    if (items.n > 0) break_line(printer, level);
    put(printer, is_dict ? "}" : !is_tuple ? "]" : items.n == 1 ? ",)" : ")");
}

static void print_value(Printer *printer, Value value, int level) {
    bool is_json = printer->is_json;
    char digits[MAX_NUMBER_BYTES];
    switch (value.kind) {
    case VALUE_NONE:
        put(printer, is_json ? "null" : "None");
        break;
    case VALUE_BOOL:
        put(printer, value.integer ? (is_json ? "true" : "True") : (is_json ? "false" : "False"));
        break;
    case VALUE_INTEGER:
        snprintf(digits, sizeof digits, "%" PRId64, value.integer);
        put(printer, digits);
        break;
    case VALUE_BIG_INTEGER:
        put(printer, value.text.bytes);
        break;
    case VALUE_FLOAT:
        print_float(printer, value.real);
        break;
    case VALUE_STRING:
        print_string(printer, value);
        break;
    case VALUE_LIST:
    case VALUE_DICT:
        if (jinja_descend(printer->run)) print_container(printer, value, level);
        printer->run->depth_left++;
        break;
    default:
        jinja_misuse(printer->run, is_json ? "tojson" : "printing", value);
    }
}

Value value_to_string(JinjaRun *run, Value value) {
    if (value.kind == VALUE_STRING) return value;
    JsonStyle style = {.item_separator = value_of_string(", "),
                       .key_separator = value_of_string(": ")};
    Printer printer = {run, &style, false, value_of_string("")};
    if (value.kind != VALUE_UNDEFINED) print_value(&printer, value, 0);
    return printer.out;
}

Value value_to_json(JinjaRun *run, Value value, const JsonStyle *style) {
    Printer printer = {run, style, true, value_of_string("")};
    print_value(&printer, value, 0);
    return printer.out;
}
