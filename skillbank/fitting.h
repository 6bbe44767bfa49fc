/* fitting.h: words a question about episodes in as much detail as the model has room for. */
#ifndef SKILLBANK_FITTING_H
#define SKILLBANK_FITTING_H
#include "engine/rollout/memory.h"
#include "skillbank/transcript.h"

typedef void MessageWriter(Text *message, const void *subject, Detail detail);

typedef struct {
    MessageWriter *write;
    const void *subject;
    size_t n_turns;           /* of the longest transcript in it */
    const char *const *begun; /* the start of each answer that is wanted; NULL-terminated */
    int max_tokens;           /* of an answer */
} Fitting;

/* Cuts observations short, then leaves out early turns, then cuts the last turn shorter still.
 * Returns the message, for the caller to free, and its *detail; or NULL if none fits. */
char *fitting_write(Detail *detail, const Fitting *fitting, ModelClient *client);

#endif
