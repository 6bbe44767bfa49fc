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
/* Of a script in which spaces do not mark off words: Chinese, Japanese, Thai, Lao, Khmer and
 * Burmese, and Korean, whose particles join the word. */
bool character_is_unspaced(int32_t character);
bool character_is_ideograph(int32_t character);

/* Gives full-width and half-width forms their usual width, and joins kana to their voicing marks.
 */
void characters_fold_width(Ids *characters);

#endif
