/* lexer.c: cuts a template into tokens, and applies Jinja's rules on white space around tags. */
#include <ctype.h>
#include <utf8proc.h>

#include "engine/text/jinja/syntax.h"

typedef struct {
    JinjaRun *run;
    const char *start;
    Slice rest; /* a NUL follows it */
    JinjaTokens tokens;
} Lexer;

static Slice take(Lexer *lexer, size_t n_bytes) {
    Slice taken = slice_before(lexer->rest, n_bytes);
    for (size_t i = 0; i < n_bytes; i++) lexer->run->line += taken.bytes[i] == '\n';
    lexer->rest = slice_from(lexer->rest, n_bytes);
    return taken;
}

static bool accept(Lexer *lexer, const char *prefix) {
    return slice_starts_with(lexer->rest, prefix) && take(lexer, strlen(prefix)).n > 0;
}

static Slice take_while(Lexer *lexer, CharacterTest *test) {
    return take(lexer, lexer->rest.n - slice_trim_start(lexer->rest, test).n);
}

static void emit(Lexer *lexer, JinjaTokenKind kind, Slice text, Value value) {
    VEC_PUSH(&lexer->tokens, (JinjaToken){kind, lexer->run->line, text, value});
}

/* Up to `max_digits` digits, as a character. */
static int32_t read_code(Lexer *lexer, int base, size_t min_digits, size_t max_digits) {
    char digits[9] = {0};
    size_t n = 0;
    for (const char *at = lexer->rest.bytes; n < max_digits; n++) {
        if (base == 8 ? at[n] < '0' || at[n] > '7' : !isxdigit((uint8_t)at[n])) break;
        digits[n] = at[n];
    }
    long code = strtol(digits, NULL, base);
    if (n < min_digits || code == 0 || code > 0x10FFFF || !utf8proc_codepoint_valid((int32_t)code))
        jinja_fail(lexer->run, "the escape at \"%.*s\" is not supported", JINJA_QUOTE(lexer->rest));
    take(lexer, n);
    return lexer->run->failed ? '?' : (int32_t)code;
}

/* After a backslash. As in Python, one that starts no escape stays. */
static void read_escape(Lexer *lexer, Text *text) {
    static const char LETTERS[] = "abfnrtv\\'\"", MEANINGS[] = "\a\b\f\n\r\t\v\\'\"";
    char next = *lexer->rest.bytes;
    const char *letter = next ? strchr(LETTERS, next) : NULL;
    size_t n_hex_digits = next == 'x' ? 2 : next == 'u' ? 4 : next == 'U' ? 8 : 0;
    if (letter || n_hex_digits) take(lexer, 1);
    if (letter)
        text_add_bytes(text, &MEANINGS[letter - LETTERS], 1);
    else if (n_hex_digits)
        text_add_character(text, read_code(lexer, 16, n_hex_digits, n_hex_digits));
    else if ((next >= '0' && next <= '7') || next == 'N') /* it refuses \N{NAME} */
        text_add_character(text, read_code(lexer, 8, 1, 3));
    else if (!accept(lexer, "\n"))
        text_add(text, "\\");
}

static Value read_string(Lexer *lexer) {
    char quote[] = {*take(lexer, 1).bytes, '\0'};
    AUTO_FREE Text text = {0};
    while (!lexer->run->failed && !accept(lexer, quote)) {
        if (lexer->rest.n == 0)
            jinja_fail(lexer->run, "a string is not closed");
        else if (accept(lexer, "\\"))
            read_escape(lexer, &text);
        else
            slice_append(&text, take(lexer, 1));
    }
    Value string = value_of_literal(lexer->run, slice_of_text(&text));
    return string;
}

static Value read_number(Lexer *lexer) {
    static const char DIGITS[] = "0123456789";
    const char *at = lexer->rest.bytes;
    size_t n = strspn(at, DIGITS);
    bool is_index = at[-1] == '.'; /* as in pairs.0.1 */
    if (!is_index && at[n] == '.' && isdigit((uint8_t)at[n + 1]))
        n += 1 + strspn(at + n + 1, DIGITS);
    if (!is_index && (at[n] == 'e' || at[n] == 'E')) {
        size_t first = n + 1 + (at[n + 1] == '+' || at[n + 1] == '-');
        if (isdigit((uint8_t)at[first])) n = first + strspn(at + first, DIGITS);
    }
    return value_of_number(memcpy(jinja_allocate(lexer->run, n + 1), take(lexer, n).bytes, n));
}

static bool is_name_character(int32_t character) {
    return character < 0x80 && (isalnum(character) || character == '_');
}

static Slice read_sign(Lexer *lexer) {
    static const char *const PAIRS[] = {"==", "!=", "<=", ">=", "//", "**"};
    for (size_t i = 0; i < COUNT_OF(PAIRS); i++)
        if (accept(lexer, PAIRS[i])) return slice_of(PAIRS[i]);
    if (lexer->rest.n == 0)
        jinja_fail(lexer->run, "a tag is not closed");
    else if (!strchr("+-*/%~<>=|.,:()[]{}", *lexer->rest.bytes))
        jinja_fail(lexer->run, "bad syntax at \"%.*s\"", JINJA_QUOTE(lexer->rest));
    return lexer->run->failed ? slice_of("?") : take(lexer, 1);
}

/* Takes the end of a tag, if it is next, with the white space that it strips. */
static bool accept_closer(Lexer *lexer, const char *closer) {
    char sign = *lexer->rest.bytes;
    bool is_block = *closer != '}', has_sign = sign == '-' || (sign == '+' && is_block);
    if (!slice_starts_with(slice_from(lexer->rest, has_sign), closer)) return false;
    take(lexer, has_sign + strlen(closer));
    if (sign == '-') take_while(lexer, is_python_space);
    if (!has_sign && is_block) accept(lexer, "\n"); /* trim_blocks */
    return true;
}

static void read_tag(Lexer *lexer, const char *closer) {
    for (int n_braces = 0; !lexer->run->failed;) {
        take_while(lexer, is_python_space);
        if (n_braces == 0 && accept_closer(lexer, closer)) break;
        Slice start = lexer->rest;
        int first = (uint8_t)*start.bytes;
        if (first == '\'' || first == '"' || isdigit(first)) {
            Value constant = isdigit(first) ? read_number(lexer) : read_string(lexer);
            emit(lexer, JINJA_CONSTANT, slice_before(start, start.n - lexer->rest.n), constant);
        } else if (is_name_character(first)) {
            emit(lexer, JINJA_NAME, take_while(lexer, is_name_character), (Value){0});
        } else {
            n_braces += (first == '{') - (first == '}');
            emit(lexer, JINJA_SIGN, read_sign(lexer), (Value){0});
        }
    }
    emit(lexer, JINJA_CLOSE, slice_of(closer), (Value){0});
}

static void skip_comment(Lexer *lexer) {
    while (lexer->rest.n > 0) {
        if (accept_closer(lexer, "#}")) return;
        take(lexer, 1);
    }
    jinja_fail(lexer->run, "a comment is not closed");
}

static bool is_indent(int32_t character) { return character != '\n' && is_python_space(character); }

/* The text up to the next tag, and that tag. */
static void read_text_and_tag(Lexer *lexer) {
    const char *tag = lexer->rest.bytes;
    while (*tag && !(tag[0] == '{' && tag[1] && strchr("{%#", tag[1]))) tag++;
    Slice text = take(lexer, (size_t)(tag - lexer->rest.bytes));
    bool is_output = accept(lexer, "{{"), is_statement = !is_output && accept(lexer, "{%");
    bool is_comment = !is_output && !is_statement && accept(lexer, "{#");
    if (accept(lexer, "-")) {
        text = slice_trim_end(text, is_python_space);
    } else if (!accept(lexer, "+") && (is_statement || is_comment)) {
        Slice kept = slice_trim_end(text, is_indent); /* lstrip_blocks */
        const char *indent = kept.bytes + kept.n;
        if (indent == lexer->start || indent[-1] == '\n') text = kept;
    }
    if (text.n > 0) emit(lexer, JINJA_TEXT, text, value_of_literal(lexer->run, text));
    if (is_comment) skip_comment(lexer);
    if (!is_output && !is_statement) return;
    emit(lexer, is_output ? JINJA_OUTPUT : JINJA_STATEMENT, (Slice){tag, 2}, (Value){0});
    read_tag(lexer, is_output ? "}}" : "%}");
}

JinjaTokens jinja_lex(JinjaRun *run, const char *source) {
    /* Jinja reads every kind of line ending as a newline, and drops the last. */
    char *copy = jinja_allocate(run, strlen(source) + 1);
    size_t n = 0;
    for (const char *at = source; *at; at++)
        if (at[0] != '\r' || at[1] != '\n') copy[n++] = *at == '\r' ? '\n' : *at;
    if (n > 0 && copy[n - 1] == '\n') copy[--n] = '\0';

    Lexer lexer = {.run = run, .start = copy, .rest = {copy, n}};
    while (lexer.rest.n > 0 && !run->failed) read_text_and_tag(&lexer);
    emit(&lexer, JINJA_END, slice_of(""), (Value){0});
    return lexer.tokens;
}
