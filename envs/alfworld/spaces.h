/* spaces.h: whitespace as Python's str.strip() knows it, in UTF-8. */
#ifndef ALFWORLD_SPACES_H
#define ALFWORLD_SPACES_H
#include <stddef.h>

const char *spaces_skip(const char *text);
/* The number of bytes before the trailing spaces. */
size_t spaces_trimmed_length(const char *text);

#endif
