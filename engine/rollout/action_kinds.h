/* action_kinds.h: actions of several kinds, each with tags of its own. The engine and the
 * environment find them by the same rule. */
#ifndef ROLLOUT_ACTION_KINDS_H
#define ROLLOUT_ACTION_KINDS_H
#include <string.h>

/* A list of these ends with one that is all NULL. No opening tag begins another. */
typedef struct {
    const char *open, *close;
    const char *content; /* a word for what stands between them, for the instructions */
} ActionKind;

typedef struct {
    const ActionKind *kind;  /* NULL if there is no action */
    const char *start, *end; /* of the action with its tags */
    const char *content;
    size_t n_content_bytes;
} TaggedAction;

/* The first opening tag that is closed, up to where it first is. Tags in between are text. */
static inline TaggedAction action_kinds_find(const ActionKind *kinds, const char *text) {
    TaggedAction first = {0};
    for (const ActionKind *kind = kinds; kind->open; kind++) {
        const char *start = strstr(text, kind->open);
        if (!start || (first.kind && first.start < start)) continue;
        const char *content = start + strlen(kind->open), *close = strstr(content, kind->close);
        if (close)
            first = (TaggedAction){kind, start, close + strlen(kind->close), content,
                                   (size_t)(close - content)};
    }
    return first;
}

#endif
