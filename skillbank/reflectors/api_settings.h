/* api_settings.h: the api reflector's address and key, as far as they can be checked without the
 * server. */
#ifndef SKILLBANK_REFLECTORS_API_SETTINGS_H
#define SKILLBANK_REFLECTORS_API_SETTINGS_H
#include "skillbank/reflectors/options.h"

/* Whether the settings and the key are usable. Only after settings_check_secrets has passed. */
bool api_check(const ApiOptions *options, Error *err);

#endif
