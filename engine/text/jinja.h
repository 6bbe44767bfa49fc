/* jinja.h: as much of Jinja as the known chat templates use on plain conversations: if, for and
 * set, with transformers' white-space options. It serves only to recognise a template. */
#ifndef TEXT_JINJA_H
#define TEXT_JINJA_H
#include "engine/base/json.h"
#include "engine/text/slice.h"

/* Appends the output. `variables` is an object. Fails on reaching anything it does not know, or a
 * limit on work; branches that are not taken may hold anything. */
bool jinja_render(Text *out, const char *source, const cJSON *variables, Error *err);

#endif
