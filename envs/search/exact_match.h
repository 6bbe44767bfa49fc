/* exact_match.h: Search-R1's test of an answer, which is SQuAD's. */
#ifndef ENVS_SEARCH_EXACT_MATCH_H
#define ENVS_SEARCH_EXACT_MATCH_H
#include "engine/base/text.h"

/* In this order, and as Python does each: lower-cases, deletes ASCII punctuation, drops the words
 * a, an and the, and collapses white space. The caller frees the result. */
char *answer_normalise(const char *answer);

/* Unlike theirs, an answer that normalises to nothing, such as "A" or "?", keeps its articles or
 * else its punctuation, and so matches only itself. An empty answer matches nothing. */
bool answer_matches(const char *answer, const Strings *golden_answers);

#endif
