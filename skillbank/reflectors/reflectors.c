#include "skillbank/reflectors/reflectors.h"

bool reflector_check(const Settings *settings, Error *err) {
    return !text_equal(settings->skills_reflector, "api") || api_check(settings, err);
}

Reflector *reflector_create(const Settings *settings, ModelClient *client) {
    if (text_equal(settings->skills_reflector, "api")) return api_reflector_create(settings);
    if (text_equal(settings->skills_reflector, "self"))
        return self_reflector_create(settings, client);
    return contrast_reflector_create();
}
