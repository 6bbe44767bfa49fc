/* history.h: a skill's life in a run, from the banks of its steps. */
#ifndef SKILLS_HISTORY_H
#define SKILLS_HISTORY_H
#include "tools/twinroll/skills/cards.h"
#include "tools/twinroll/skills/source.h"

/* After a step. */
typedef struct {
    int step;
    double utility;
    int64_t retrieval_count;
} Standing;

typedef struct {
    Card card;               /* as it last stood */
    VEC(Standing) standings; /* the newest first; none for a bank file */
    int pruned_by_step;      /* that of the first bank without it, or 0 */
    Bank last_bank;          /* holds the card if it was pruned */
} History;

/* Up to the source's step. Reads back no further than the skill's creation. Borrows from `source`.
 * The caller frees the history, also after a failure. */
bool history_read(History *history, const Source *source, const char *id, Error *err);
void history_free(History *history);

#endif
