/* narrator.h: derives text from a grammar and a state, as TextWorld does. */
#ifndef ALFWORLD_NARRATOR_H
#define ALFWORLD_NARRATOR_H
#include "envs/alfworld/grammar.h"
#include "envs/alfworld/matcher.h"

typedef struct {
    Matcher state;
    const Grammar *grammar;
    Error *err;
} Narrator;

/* Each appends to `out`, and fails if that grows beyond a limit or the state's work runs out. */
bool narrator_intro(const Narrator *narrator, Text *out);
bool narrator_command(const Narrator *narrator, Text *out, int action, const Assignment *arguments);
bool narrator_feedback(const Narrator *narrator, Text *out, int action,
                       const Assignment *arguments);

#endif
