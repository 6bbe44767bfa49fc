#include "engine/base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <utf8proc.h>

enum { REPLACEMENT_CHARACTER = 0xfffd };

void text_add_bytes(Text *text, const char *bytes, size_t n_bytes) {
    VEC_RESERVE(text, text->n + n_bytes + 1);
    if (n_bytes) memcpy(text->items + text->n, bytes, n_bytes);
    text->n += n_bytes;
    text->items[text->n] = '\0';
}

void text_add(Text *text, const char *string) { text_add_bytes(text, string, strlen(string)); }

static void add_formatted(Text *text, const char *format, va_list args) {
    va_list again;
    va_copy(again, args);
    size_t n_bytes = (size_t)vsnprintf(NULL, 0, format, again);
    va_end(again);
    VEC_RESERVE(text, text->n + n_bytes + 1);
    vsnprintf(text->items + text->n, n_bytes + 1, format, args);
    text->n += n_bytes;
}

void text_add_in_line(Text *text, const char *bytes, size_t n_bytes) {
    text_add_bytes(text, bytes, n_bytes);
    for (char *at = text->items + text->n - n_bytes; at < text->items + text->n; at++)
        if (*at >= '\n' && *at <= '\r') *at = ' ';
}

void text_addf(Text *text, const char *format, ...) {
    va_list args;
    va_start(args, format);
    add_formatted(text, format, args);
    va_end(args);
}

char *text_take(Text *text) {
    text_add(text, "");
    char *string = text->items;
    *text = (Text){0};
    return string;
}

char *text_format(const char *format, ...) {
    Text text = {0};
    va_list args;
    va_start(args, format);
    add_formatted(&text, format, args);
    va_end(args);
    return text.items;
}

/* A character that is cut short is one fault, as Unicode recommends. Its bytes are those that
 * more continuation bytes could still complete. */
static size_t count_broken_bytes(const char *bytes, size_t n_bytes) {
    size_t n = 1;
    for (; n < MIN(n_bytes, 3); n++) {
        uint8_t completed[] = {0x80, 0x80, 0x80, 0x80};
        memcpy(completed, bytes, n + 1);
        int32_t character = 0;
        if (utf8proc_iterate(completed, sizeof completed, &character) < (utf8proc_ssize_t)n + 2)
            break;
    }
    return n;
}

/* Reads the character at *at and moves past it. */
static int32_t next_character(const char *bytes, size_t n_bytes, size_t *at) {
    int32_t character = 0;
    utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)bytes + *at,
                                               (utf8proc_ssize_t)(n_bytes - *at), &character);
    *at += length > 0 ? (size_t)length : count_broken_bytes(bytes + *at, n_bytes - *at);
    return length > 0 && character != 0 ? character : REPLACEMENT_CHARACTER;
}

void text_add_character(Text *text, int32_t character) {
    uint8_t bytes[4];
    text_add_bytes(text, (const char *)bytes, (size_t)utf8proc_encode_char(character, bytes));
}

char *text_repair(const char *bytes, size_t n_bytes) {
    Text text = {0};
    for (size_t at = 0; at < n_bytes;)
        text_add_character(&text, next_character(bytes, n_bytes, &at));
    return text_take(&text);
}

static bool is_space(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    return (character >= '\t' && character <= '\r') || category == UTF8PROC_CATEGORY_ZS ||
           category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

bool is_python_space(int32_t character) {
    return is_space(character) || character == 0x85 || (character >= 0x1c && character <= 0x1f);
}

void text_mask_controls(char *string) {
    for (uint8_t *at = (uint8_t *)string; *at; at++) {
        if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0)
            at[0] = at[1] = '?';
        else if ((*at < ' ' && *at != '\n' && *at != '\t') || *at == 0x7f)
            *at = '?';
    }
}

size_t text_byte_order_mark(const char *bytes, size_t n_bytes) {
    return n_bytes >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

char *text_fold(const char *bytes, size_t n_bytes) {
    Text text = {0};
    bool after_space = false;
    for (size_t at = 0; at < n_bytes;) {
        int32_t character = next_character(bytes, n_bytes, &at);
        if (!is_space(character)) {
            if (after_space && text.n) text_add(&text, " ");
            text_add_character(&text, utf8proc_tolower(character));
        }
        after_space = is_space(character);
    }
    return text_take(&text);
}

char *text_trim(const char *bytes, size_t n_bytes) {
    while (n_bytes && isspace((unsigned char)bytes[n_bytes - 1])) n_bytes--;
    while (n_bytes && isspace((unsigned char)*bytes)) bytes++, n_bytes--;
    return text_repair(bytes, n_bytes);
}

bool text_equal(const char *a, const char *b) { return strcmp(a, b) == 0; }

bool text_starts_with(const char *string, const char *prefix) {
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

bool text_ends_with(const char *string, const char *suffix) {
    size_t length = strlen(string), suffix_length = strlen(suffix);
    return length >= suffix_length && text_equal(string + length - suffix_length, suffix);
}
