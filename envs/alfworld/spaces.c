#include "envs/alfworld/spaces.h"

#include <stdbool.h>
#include <utf8proc.h>

/* Moves past one character, or one byte of broken text. */
static bool take_is_space(const char **at) {
    int32_t character = 0;
    utf8proc_ssize_t n_bytes = utf8proc_iterate((const uint8_t *)*at, -1, &character);
    *at += n_bytes > 0 ? n_bytes : 1;
    if (n_bytes <= 0) return false;
    const utf8proc_property_t *property = utf8proc_get_property(character);
    return property->category == UTF8PROC_CATEGORY_ZS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_B ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

const char *spaces_skip(const char *text) {
    for (const char *at = text; *at && take_is_space(&at);) text = at;
    return text;
}

size_t spaces_trimmed_length(const char *text) {
    const char *end = text;
    for (const char *at = text; *at;)
        if (!take_is_space(&at)) end = at;
    return (size_t)(end - text);
}
