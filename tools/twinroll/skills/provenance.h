/* provenance.h: where a skill came from, by its origin and the run's log of episodes. */
#ifndef SKILLS_PROVENANCE_H
#define SKILLS_PROVENANCE_H
#include "tools/twinroll/skills/cards.h"
#include "tools/twinroll/skills/source.h"

/* Of the two that the reflector read. */
typedef struct {
    size_t line; /* in the log; 0 if it was not found */
    Strings actions;
} Witness;

typedef struct {
    const Source *source;
    Card card;
    char *episodes_file; /* of the step that created it; NULL outside a run, or if imported */
    Witness failure, success;
    Strings groups; /* with no origin: those that played its task, each as "3 (TASK_ID)" */
} Provenance;

/* Borrows `source` and the card's bank. A log that is missing or damaged is only warned of. */
Provenance provenance_read(const Source *source, Card card);
void provenance_print(const Provenance *self);
/* Adds "imported" and "episodes_file", where they are known. */
void provenance_to_json(cJSON *object, const Provenance *self);
void provenance_free(Provenance *self);

#endif
