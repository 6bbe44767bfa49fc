/* prompt_format.h: the system message and the action syntax that a run was trained with. */
#ifndef EXPORT_PROMPT_FORMAT_H
#define EXPORT_PROMPT_FORMAT_H
#include "tools/twinroll/export/saved_run.h"

/* As prompt_describe_format, for the caller to delete. For a run that has not stored it, this may
 * start the environment; what is then still unknown is left out, with a warning. */
cJSON *prompt_format_of_run(const SavedRun *saved);

#endif
