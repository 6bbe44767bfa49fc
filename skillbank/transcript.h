/* transcript.h: what a writer of skills or tips may read of an episode, cut to fit a prompt: its
 * observations, actions and rewards, with no reasoning, no memory and no hidden state of the
 * environment. */
#ifndef SKILLBANK_TRANSCRIPT_H
#define SKILLBANK_TRANSCRIPT_H
#include "engine/base/text.h"
#include "engine/rollout/episode.h"
#include "engine/rollout/memory.h"

/* The length in bytes of the first `n_characters` characters of UTF-8 `text`, or of all of it. */
size_t excerpt_bytes(const char *text, size_t n_characters);
/* Adds those, with line breaks as spaces. */
void excerpt_add(Text *text, const char *string, size_t n_characters);

/* A new string of valid UTF-8 on one line, with single spaces, and none at either end. If it has to
 * be cut, it ends with a whole word where it can. */
char *excerpt_normalise(const char *string, size_t max_characters);

enum { TRANSCRIPT_OBSERVATION_CHARACTERS = 800 };

typedef struct {
    Strings actions;      /* one a turn; empty where the response held none */
    Strings observations; /* the one before each action, then the last; each cut to the limit */
    VEC(const Strings *) admissible; /* one list a turn, borrowed */
    VEC(double) rewards;             /* one a turn */
    bool out_of_turns; /* it was stopped unfinished, so its last action is not to blame */
} Transcript;

/* How much of a transcript is written out. */
typedef struct {
    size_t n_turns;      /* the last ones */
    size_t n_characters; /* of an observation or an action */
    size_t n_admissible; /* actions listed for a turn */
    size_t n_instruction_characters;
} TranscriptDetail;

#define FULL_DETAIL ((TranscriptDetail){SIZE_MAX, TRANSCRIPT_OBSERVATION_CHARACTERS, 20, 8000})

/* Empty if `episode` is NULL. Borrows from it. */
Transcript transcript_of(const Episode *episode);
/* Likewise, less the turns that led back to an earlier state. */
Transcript transcript_without_loops(const Episode *episode);
/* These build one by hand: each turn, and then the last observation. */
void transcript_add_turn(Transcript *transcript, const char *observation, const Strings *admissible,
                         const char *action, double reward);
void transcript_add_observation(Transcript *transcript, const char *observation);
void transcript_free(Transcript *transcript);

/* Adds a line "3. OBSERVATION -> ACTION" for each turn, counting from 1, and "End: OBSERVATION". */
void transcript_write(Text *text, const Transcript *transcript, TranscriptDetail detail);

typedef void MessageWriter(Text *message, const void *subject, TranscriptDetail detail);

typedef struct {
    MessageWriter *write;
    const void *subject;
    size_t n_turns;           /* of the longest transcript in it */
    const char *const *begun; /* the start of each answer that is wanted; NULL-terminated */
    int max_tokens;           /* of an answer */
} PromptSpec;

/* Cuts observations, instructions and lists of actions short, then leaves out early turns, then
 * cuts all shorter still. Returns the message, for the caller to free, and its *detail; or NULL if
 * none fits. */
char *prompt_fit(TranscriptDetail *detail, const PromptSpec *spec, ModelClient *client);

#endif
