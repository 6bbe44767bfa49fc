/* action_syntax.h: the tags that mark thoughts and actions in a response. The engine and the
 * environment find actions by the same rule. What is drafted inside a thought is never an action,
 * and what stands inside an action is never a thought. */
#ifndef TEXT_ACTION_SYNTAX_H
#define TEXT_ACTION_SYNTAX_H
#include "engine/base/text.h"

#define THOUGHT_OPEN "<think>"
#define THOUGHT_CLOSE "</think>"

/* A list of these ends with one that is all NULL. No opening tag begins another. */
typedef struct {
    const char *open, *close;
    const char *content; /* a word for what stands between them, for the instructions */
} ActionKind;

enum { MAX_ACTION_KINDS = 4 };

/* How an environment's actions are marked. */
typedef struct {
    ActionKind kinds[MAX_ACTION_KINDS + 1];
    /* If set, a response has tags even without reasoning, and actions are free text that reaches
     * the environment as it was written, tags included. If not, there is just one kind. */
    bool keeps_tags;
    const char *const *stops; /* of responses with tags, as in SamplingParams */
} ActionSyntax;

#define DEFAULT_ACTION_SYNTAX ((ActionSyntax){.kinds = {{"<action>", "</action>", "action"}}})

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

/* Where a response's thoughts end and its answer begins. Starts as all zeros, but for `is_open` if
 * the prompt has opened a thought. */
typedef struct {
    bool is_open;
    size_t answer; /* the offset after the last of a thought's tags */

    /* Once an action's opening tag stands outside a thought: */
    const char *close;   /* the tag that matches it; NULL until then */
    size_t action_start; /* the offset after it */

    size_t n_read;
} Thoughts;

/* Reads what a response has gained since the last call. `kinds` is NULL if it has no tags. */
void thoughts_follow(Thoughts *thoughts, const char *response, size_t n_bytes,
                     const ActionKind *kinds);

/* Where `string` first begins, from `earliest` on, if it ends after the first `n_old` bytes;
 * otherwise NULL. */
static inline const char *find_new(const char *text, size_t n_bytes, size_t earliest, size_t n_old,
                                   const char *string, size_t length) {
    size_t from = MAX(earliest, n_old >= length ? n_old - length + 1 : 0);
    return memmem(text + from, n_bytes - from, string, length);
}

#endif
