/* api_settings.h: the api reflector's address and key, as far as they can be checked without the
 * server. */
#ifndef SKILLBANK_REFLECTORS_API_SETTINGS_H
#define SKILLBANK_REFLECTORS_API_SETTINGS_H
#include "engine/base/settings.h"

/* Refuses settings that would put a secret into a run's config.json or a message, used or not. */
bool api_check_secrets(const Settings *settings, Error *err);
/* Whether the settings and the key are usable. Only after api_check_secrets has passed. */
bool api_check(const Settings *settings, Error *err);

#endif
