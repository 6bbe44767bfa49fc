/* skill_md.h: a skill in the RolloutContext Skills format (agentskills.io/specification). */
#ifndef SKILLS_SKILL_MD_H
#define SKILLS_SKILL_MD_H
#include "tools/twinroll/skills/cards.h"

#define SKILL_MD_FILE "SKILL.md"

/* A name for each card, from its id and title, and no two alike: at most 64 of a-z, 0-9 and single
 * hyphens between them. It is its folder's too. For the caller to free. */
Strings skill_md_names(const Cards *cards);

/* A new string: the file. */
char *skill_md_write(const Card *card, const char *name);

#endif
