/* redaction.h: keeps what may be a password out of a page that is made for sharing. That is the
 * values of env.options, the arguments of env.command, and an address with credentials. */
#ifndef REPORT_REDACTION_H
#define REPORT_REDACTION_H
#include "engine/base/json.h"

/* All zeros is empty. */
typedef struct {
    bool numbers; /* a value shows as its place in `hidden`, so that runs can be told apart */
    Strings hidden;
    Strings sought; /* the parts of those that are looked for in other text */
} Redaction;

/* Replaces such values in `settings`, as settings_to_json gives them, and remembers them. */
void redaction_hide_settings(Redaction *redaction, cJSON *settings);

/* The least bytes of a value that is looked for: a shorter one, such as 3, is found all over a
 * text. An error is the likeliest to quote a setting. */
enum { REDACTION_IN_TEXT = 6, REDACTION_IN_ERROR = 3 };

/* A new string, without the values that `text` repeats. */
char *redaction_apply(const Redaction *redaction, const char *text, size_t min_bytes);
void redaction_free(Redaction *redaction);

#endif
