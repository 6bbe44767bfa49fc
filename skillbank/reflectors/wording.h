/* wording.h: what the reflectors that ask a language model show it, and how much of its
 * words they keep. */
#ifndef SKILLBANK_REFLECTORS_WORDING_H
#define SKILLBANK_REFLECTORS_WORDING_H
#include "skillbank/reflectors/reflector.h"

/* A skill's texts go into many prompts. */
enum { MAX_TITLE_CHARACTERS = 80, MAX_PRINCIPLE_CHARACTERS = 500, MAX_WHEN_CHARACTERS = 200 };

/* Adds a line: the label, and the start of `string`. */
void wording_add_line(Text *text, const char *label, const char *string, size_t n_characters);

void wording_add_task(Text *text, const Evidence *evidence, Detail detail);
/* Adds the task, the failure and any success. */
void wording_add_evidence(Text *text, const Evidence *evidence, Detail detail);

#endif
