/* secret.h: keeps a key out of text that came from the server which was given it. */
#ifndef SKILLBANK_REFLECTORS_SECRET_H
#define SKILLBANK_REFLECTORS_SECRET_H
#include <stddef.h>

/* excerpt_tidy, with "***" in place of the key and of any long piece of it. A key of a few letters,
 * as local servers take, is hidden only where it is a whole word. The key may be empty. */
char *secret_tidy(const char *string, const char *key, size_t max_characters);

#endif
