/* action_syntax.h: the tags that mark an action in a response. The engine and the environment
 * find actions by the same rule. */
#ifndef TEXT_ACTION_SYNTAX_H
#define TEXT_ACTION_SYNTAX_H
#include <string.h>

/* A list of these ends with one that is all NULL. No opening tag begins another. */
typedef struct {
    const char *open, *close;
    const char *content; /* a word for what stands between them, for the instructions */
} ActionKind;

/* How an action is marked in a response that reasons first. */
typedef struct {
    const char *open, *close;
    const char *const *stops; /* other strings that end a response; NULL-terminated, or NULL */
    /* If set, these replace `open` and `close`, and mark the action in a bare response too. Actions
     * are then free text, and reach the environment as they were written, tags included. */
    const ActionKind *kinds;
} ActionSyntax;

#define DEFAULT_ACTION_SYNTAX ((ActionSyntax){.open = "<action>", .close = "</action>"})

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
