/* reflectors.h: the Reflector behind each value of skills.reflector. */
#ifndef SKILLBANK_REFLECTORS_REFLECTORS_H
#define SKILLBANK_REFLECTORS_REFLECTORS_H
#include "skillbank/reflectors/api_settings.h"
#include "skillbank/reflectors/reflector.h"

/* Checks the reflector's settings without any model. */
bool reflector_check(const ReflectorOptions *options, Error *err);
/* Borrows `options` and `client`. It may reflect only if reflector_check has passed. */
Reflector *reflector_create(const ReflectorOptions *options, ModelClient *client);

#endif
