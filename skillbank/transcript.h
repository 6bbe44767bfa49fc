/* transcript.h: what a writer of skills or tips may read of an episode: its observations and
 * actions, with no reasoning, no memory and nothing of an environment's hidden state. */
#ifndef SKILLBANK_TRANSCRIPT_H
#define SKILLBANK_TRANSCRIPT_H
#include "engine/rollout/episode.h"

enum { TRANSCRIPT_OBSERVATION_CHARACTERS = 800 };

typedef struct {
    Strings actions;      /* one a turn; empty where the response held none */
    Strings observations; /* the one before each action, then the last; each cut to the limit */
    bool out_of_turns;    /* it was stopped unfinished, so its last action is not to blame */
} Transcript;

/* How much of a transcript is written out. */
typedef struct {
    size_t n_turns;      /* the last ones */
    size_t n_characters; /* of an observation or an action */
} Detail;

#define FULL_DETAIL ((Detail){SIZE_MAX, TRANSCRIPT_OBSERVATION_CHARACTERS})

/* Empty if `episode` is NULL. */
Transcript transcript_of(const Episode *episode);
void transcript_free(Transcript *transcript);

/* Adds a line "3. OBSERVATION -> ACTION" for each turn, counting from 1, and "End: OBSERVATION". */
void transcript_write(Text *text, const Transcript *transcript, Detail detail);

#endif
