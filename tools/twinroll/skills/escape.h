/* escape.h: keeps a model's text from acting on whatever shows it. */
#ifndef SKILLS_ESCAPE_H
#define SKILLS_ESCAPE_H
#include "engine/base/text.h"

/* Whether it is a control character, a line break, or invisible, as are those that turn text round.
 */
bool escape_is_needed(int32_t character);

/* A new string of valid UTF-8, with such characters written as in JSON. So a line of JSON keeps its
 * meaning. */
char *escape_line(const char *string);

#endif
