/* hints.h: retrieved skills as the text that a prompt shows. */
#ifndef SKILLBANK_D2SKILL_HINTS_H
#define SKILLBANK_D2SKILL_HINTS_H
#include "skillbank/d2skill/bank.h"

/* A new string with no final newline, or NULL if both lists are empty. The ids are in the bank. */
char *hints_render(const Bank *bank, const Strings *task_skills, const Strings *step_skills);

#endif
