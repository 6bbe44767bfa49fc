/* recorded.h: the turns that a run recorded in the step that is exported. */
#ifndef EXPORT_RECORDED_H
#define EXPORT_RECORDED_H
#include "tools/twinroll/export/trained.h"

/* Turn i is prompts[i], with the chat format's markup, and then responses[i]. No two are the same.
 */
typedef struct {
    Strings prompts, responses;
    bool has_own_instructions; /* the first prompt's task had, in place of the environment's */
} Recorded;

/* There are none after `sft`. A file that cannot be read costs only a warning. */
Recorded recorded_read(const Trained *trained);
void recorded_free(Recorded *recorded);

#endif
