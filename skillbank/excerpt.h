/* excerpt.h: the start of a text, measured in characters. */
#ifndef SKILLBANK_EXCERPT_H
#define SKILLBANK_EXCERPT_H
#include <stddef.h>

/* The length in bytes of the first `n_characters` characters of UTF-8 `text`, or of all of it. */
static inline size_t excerpt_bytes(const char *text, size_t n_characters) {
    size_t n_bytes = 0;
    for (; text[n_bytes]; n_bytes++) {
        int starts_character = ((unsigned char)text[n_bytes] & 0xc0) != 0x80;
        if (starts_character && n_characters-- == 0) break;
    }
    return n_bytes;
}

#endif
