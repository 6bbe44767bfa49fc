/* characters.h: text as Unicode code points, for finding the words in it. */
#ifndef ENVS_SEARCH_CHARACTERS_H
#define ENVS_SEARCH_CHARACTERS_H
#include <utf8proc.h>

#include "engine/base/text.h"

/* Stops at a byte that is not UTF-8. The caller frees both results. */
Ids characters_decode(const char *text);
char *characters_encode(const int32_t *characters, size_t n_characters);

/* A letter or a number, in any script. */
bool character_is_alphanumeric(int32_t character);
/* An accent or the like, which belongs to the character before it. */
bool character_is_mark(int32_t character);

#endif
