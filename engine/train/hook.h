/* hook.h: what the step asks of a function that a user supplies. It deals in JSON alone, so that an
 * implementation need know nothing of the engine. */
#ifndef TRAIN_HOOK_H
#define TRAIN_HOOK_H
#include "engine/base/json.h"

/* An implementation embeds this as its first member. */
typedef struct Hook Hook;
struct Hook {
    const char *const *sources; /* the files of its code; NULL-terminated */
    /* Takes over `argument`. *result is for the caller to delete, and NULL if the function gave
     * none. A value that JSON cannot hold, such as NaN, comes as a string that describes it. The
     * function's random draws depend on `key` alone. */
    bool (*call)(Hook *, cJSON **result, cJSON *argument, uint64_t key, Error *err);
    void (*destroy)(Hook *);
};

#endif
