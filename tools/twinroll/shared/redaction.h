/* redaction.h: keeps what may be a password out of a page that is made for sharing. That is the
 * values of env.options, the arguments of env.command, and an address with credentials. */
#ifndef SHARED_REDACTION_H
#define SHARED_REDACTION_H
#include "engine/base/json.h"

/* All zeros is empty. */
typedef struct {
    bool numbers; /* a value shows as its place in `hidden`, so that runs can be told apart */
    Strings hidden;
    Strings sought; /* the parts of those that are looked for in other text */
} Redaction;

/* Replaces such values in `settings`, as config_to_json gives them, and remembers them. */
void redaction_hide_settings(Redaction *redaction, cJSON *settings);

void redaction_free(Redaction *redaction);

/* So that no observation or skill can swell a page. */
enum { CLIP_TEXT_BYTES = 2000, CLIP_PROMPT_BYTES = 12000 };

/* Adds a string member, without the values that `text` repeats. A longer text loses its middle,
 * and says how much of it: a response's action and a prompt's question come at the end. */
void redaction_add_clipped(cJSON *object, const char *key, const char *text, size_t max_bytes,
                           const Redaction *redaction);

#endif
