#include "envs/alfworld/spaces.h"

#include <utf8proc.h>

#include "engine/base/text.h"

/* Moves past one character, or one byte of broken text. */
static bool take_is_space(const char **at) {
    int32_t character = 0;
    utf8proc_ssize_t n_bytes = utf8proc_iterate((const uint8_t *)*at, -1, &character);
    *at += n_bytes > 0 ? n_bytes : 1;
    return n_bytes > 0 && is_python_space(character);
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
