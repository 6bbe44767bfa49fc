/* explanation.h: prints what retrieval made of each skill. */
#ifndef SKILLS_EXPLANATION_H
#define SKILLS_EXPLANATION_H
#include "skillbank/d2skill/retrieval.h"
#include "tools/twinroll/skills/source.h"

/* Both take the task pool's query and perhaps the step pool's, answered and explained. */

/* Unless it prints `all`, only the nearest few that each rule cut. */
void explanation_print(const Queries *queries, const Source *source, bool all);
void explanation_print_json(const Queries *queries, const Source *source);

#endif
