/* clip.h: text for the page, cut so that no observation or skill can swell it. */
#ifndef REPORT_CLIP_H
#define REPORT_CLIP_H
#include "tools/twinroll/report/redaction.h"

enum { CLIP_TEXT_BYTES = 2000, CLIP_PROMPT_BYTES = 12000 };

/* Adds a string member, redacted. A longer text loses its middle, and says how much of it: a
 * response's action and a prompt's question come at the end. */
void clip_add(cJSON *object, const char *key, const char *text, size_t max_bytes,
              const Redaction *redaction);

#endif
