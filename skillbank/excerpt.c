#include "skillbank/excerpt.h"

size_t excerpt_bytes(const char *text, size_t n_characters) {
    size_t n_bytes = 0;
    for (; text[n_bytes]; n_bytes++) {
        bool starts_character = !is_continuation_byte(text[n_bytes]);
        if (starts_character && n_characters-- == 0) break;
    }
    return n_bytes;
}

void excerpt_add(Text *text, const char *string, size_t n_characters) {
    text_add_in_line(text, string, excerpt_bytes(string, n_characters));
}

static bool is_blank(char byte) { return (unsigned char)byte <= ' ' || byte == '\x7f'; }

char *excerpt_tidy(const char *string, size_t max_characters) {
    char *line = text_repair(string, strlen(string));
    size_t n = 0;
    for (const char *at = line; *at; at++) {
        if (!is_blank(*at))
            line[n++] = *at;
        else if (n > 0 && at[1] && !is_blank(at[1]))
            line[n++] = ' ';
    }
    line[n] = '\0';

    size_t end = excerpt_bytes(line, max_characters);
    const char *space = line[end] ? memrchr(line, ' ', end + 1) : NULL;
    if (space && (size_t)(space - line) >= end / 2) end = (size_t)(space - line);
    line[end] = '\0';
    return line;
}
