/* skill_md.h: a SKILL.md of the Agent Skills format (agentskills.io/specification) as a skill. */
#ifndef SKILLBANK_AGENT_SKILLS_SKILL_MD_H
#define SKILLBANK_AGENT_SKILLS_SKILL_MD_H
#include "skillbank/reflectors/reflector.h"

#define SKILL_MD_FILE "SKILL.md"

/* What `skills export` writes, and is read back: members of `metadata`, */
#define SKILL_MD_VERSION "twinroll-version"
#define SKILL_MD_ID "twinroll-id"
#define SKILL_MD_POOL "twinroll-pool"
#define SKILL_MD_UTILITY "twinroll-utility"
#define SKILL_MD_CREDITS "twinroll-credits"
#define SKILL_MD_ONLY_FOR "twinroll-only-for"
#define SKILL_MD_OUR_VERSION "1"
/* the starts of the body's paragraphs, */
#define SKILL_MD_TITLE "# "
#define SKILL_MD_PRINCIPLE "**Principle:** "
#define SKILL_MD_WHEN "**When to apply:** "
#define SKILL_MD_TOPIC "**Topic:** "
#define SKILL_MD_KEY "**Learnt in:** "
/* and what has a backslash before it in those. */
#define SKILL_MD_ESCAPED "\\`*_[]<>&~#$@"

/* Fills `skill` with the members that it has in a bank file. The lines of `markdown` end in "\n".
 */
bool skill_md_parse(cJSON *skill, PoolKind *pool, const char *markdown, Error *err);

#endif
