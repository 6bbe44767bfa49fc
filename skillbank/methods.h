/* methods.h: the Memory behind each value of the `method` setting. */
#ifndef SKILLBANK_METHODS_H
#define SKILLBANK_METHODS_H
#include "engine/base/settings.h"
#include "engine/rollout/memory.h"

/* Whether the method needs ModelClient.embed, and so the model in skills.embedder. */
bool method_embeds(const Settings *settings);

/* Checks the method's settings and the file in skills.init without any model. */
bool method_check(const Settings *settings, bool trains, Error *err);

/* *out is NULL for a method with no memory. Borrows `settings` and `client`. */
bool method_create(Memory **out, const Settings *settings, ModelClient *client, Error *err);

#endif
