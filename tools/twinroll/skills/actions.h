/* actions.h: what `twinroll skills` can do with a bank. */
#ifndef SKILLS_ACTIONS_H
#define SKILLS_ACTIONS_H
#include "tools/twinroll/shared/commands.h"
#include "tools/twinroll/skills/source.h"

/* Borrows from the arguments. An option that is not given is NULL. */
typedef struct {
    const char *operand; /* show's ID, or export's PATH */
    const char *task, *task_id, *observation, *kind, *format;
    bool json, all;
} SkillsArgs;

/* Each returns the exit status, and fills `err` unless that is STATUS_DONE. Only skills_list takes
 * a source of tips. */
int skills_list(BankSource *source, const SkillsArgs *args, Error *err);
int skills_show(BankSource *source, const SkillsArgs *args, Error *err);
int skills_query(BankSource *source, const SkillsArgs *args, Error *err);
int skills_export(BankSource *source, const SkillsArgs *args, Error *err);

#endif
