/* front_matter.h: the YAML between two lines of "---" at the start of a Markdown file. */
#ifndef SKILLBANK_AGENT_SKILLS_FRONT_MATTER_H
#define SKILLBANK_AGENT_SKILLS_FRONT_MATTER_H
#include "engine/base/json.h"

/* *out is its mapping, for the caller to delete, also after a failure. A scalar becomes a string or
 * null, and a mapping in it an object of its scalars. All else becomes an empty list. *body is the
 * rest of `markdown`, whose lines end in "\n". */
bool front_matter_parse(cJSON **out, const char **body, const char *markdown, Error *err);

#endif
