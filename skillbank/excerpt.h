/* excerpt.h: the start of a text, measured in characters. */
#ifndef SKILLBANK_EXCERPT_H
#define SKILLBANK_EXCERPT_H
#include "engine/base/text.h"

/* The length in bytes of the first `n_characters` characters of UTF-8 `text`, or of all of it. */
size_t excerpt_bytes(const char *text, size_t n_characters);
/* Adds those, with line breaks as spaces. */
void excerpt_add(Text *text, const char *string, size_t n_characters);

/* A new string of valid UTF-8 on one line, with single spaces, and none at either end. If it has to
 * be cut, it ends with a whole word where it can. */
char *excerpt_tidy(const char *string, size_t max_characters);

#endif
