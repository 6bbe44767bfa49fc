/* folder.h: the Agent Skills in and below a folder, as a bank. */
#ifndef SKILLBANK_AGENT_SKILLS_FOLDER_H
#define SKILLBANK_AGENT_SKILLS_FOLDER_H
#include "engine/base/json.h"

/* Whether `path` is a folder or a Markdown file, and so for these functions. */
bool agent_skills_accepts(const char *path);

/* Appends the path of each skill's SKILL.md, in order of their folders' names. What lies below a
 * skill's own folder is that skill's resources. */
bool agent_skills_find(Strings *files, const char *path, Error *err);

/* *out is a bank file's object for bank_import, for the caller to delete; or NULL on failure.
 * Fails if there is no skill. */
bool agent_skills_read(cJSON **out, const char *path, Error *err);

#endif
