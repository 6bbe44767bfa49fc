/* thoughts.h: where a response's <think> blocks end and its answer begins. What is drafted inside
 * a thought is never an action, and what stands inside an action is never a thought. */
#ifndef TEXT_THOUGHTS_H
#define TEXT_THOUGHTS_H
#include "engine/base/text.h"
#include "engine/text/action_syntax.h"

#define THOUGHT_OPEN "<think>"
#define THOUGHT_CLOSE "</think>"

/* Starts as all zeros, but for `is_open` if the prompt has opened a thought. */
typedef struct {
    bool is_open;
    size_t answer; /* the offset after the last of a thought's tags */

    /* Once an action's opening tag stands outside a thought: */
    const char *close;   /* the tag that matches it; NULL until then */
    size_t action_start; /* the offset after it */

    size_t n_read;
} Thoughts;

/* Reads what a response has gained since the last call. `syntax` is NULL if it has no tags. */
void thoughts_follow(Thoughts *thoughts, const char *response, size_t n_bytes,
                     const ActionSyntax *syntax);

/* Where `string` first begins, from `earliest` on, if it ends after the first `n_old` bytes;
 * otherwise NULL. */
static inline const char *find_new(const char *text, size_t n_bytes, size_t earliest, size_t n_old,
                                   const char *string, size_t length) {
    size_t from = MAX(earliest, n_old >= length ? n_old - length + 1 : 0);
    return memmem(text + from, n_bytes - from, string, length);
}

#endif
