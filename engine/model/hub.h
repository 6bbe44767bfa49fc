/* hub.h: finds a model's folder. Downloading is left to Hugging Face's own client. */
#ifndef MODEL_HUB_H
#define MODEL_HUB_H
#include "engine/base/error.h"

/* `model` is a folder, or a hub name whose main branch is in the standard cache. Returns a path
 * for the caller to free, or NULL with an error. */
char *hub_locate(const char *model, Error *err);

/* Whether `model` has the form owner/name and is not a path here. */
bool hub_is_name(const char *model);

#endif
