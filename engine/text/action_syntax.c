#include "engine/text/action_syntax.h"

static const char *find_tag(const Thoughts *thoughts, const char *response, size_t n_bytes,
                            const char *tag) {
    return find_new(response, n_bytes, thoughts->answer, thoughts->n_read, tag, strlen(tag));
}

/* The first that comes before `limit`, if that is not NULL. */
static void find_opening_tag(Thoughts *thoughts, const char *response, size_t n_bytes,
                             const ActionKind *kinds, const char *limit) {
    for (const ActionKind *kind = kinds; kind->open; kind++) {
        const char *tag = find_tag(thoughts, response, n_bytes, kind->open);
        if (!tag || (limit && limit < tag)) continue;
        limit = tag;
        thoughts->action_start = (size_t)(tag - response) + strlen(kind->open);
        thoughts->close = kind->close;
    }
}

void thoughts_follow(Thoughts *thoughts, const char *response, size_t n_bytes,
                     const ActionKind *kinds) {
    while (!thoughts->close) {
        /* A model may leave the opening tag out, where its usual template writes that. */
        const char *end = find_tag(thoughts, response, n_bytes, THOUGHT_CLOSE);
        const char *start =
            thoughts->is_open ? NULL : find_tag(thoughts, response, n_bytes, THOUGHT_OPEN);
        bool opens = start && (!end || start < end);
        const char *next = opens ? start : end;
        if (kinds && !thoughts->is_open) find_opening_tag(thoughts, response, n_bytes, kinds, next);
        if (!next || thoughts->close) break;
        thoughts->is_open = opens;
        thoughts->answer = (size_t)(next - response) + strlen(opens ? THOUGHT_OPEN : THOUGHT_CLOSE);
    }
    thoughts->n_read = n_bytes;
}
