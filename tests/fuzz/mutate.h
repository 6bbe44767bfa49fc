/* mutate.h: random changes that mostly keep an input's form, and so get past its syntax. */
#ifndef TESTS_FUZZ_MUTATE_H
#define TESTS_FUZZ_MUTATE_H
#include "engine/base/rng.h"
#include "tests/fuzz/input.h"

enum { MAX_INPUT_BYTES = 16384 };

/* Changes one part: a value or a key if it is JSON or JSON Lines, or else a word, a pair of
 * brackets or some bytes. `words` has spaces between. */
void mutate(Input *input, const char *words, Rng *rng);

#endif
