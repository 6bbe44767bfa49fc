#include "skillbank/reflectors/reflectors.h"

bool reflector_check(const ReflectorOptions *options, Error *err) {
    return options->kind != REFLECTOR_API || api_check(&options->api, err);
}

Reflector *reflector_create(const ReflectorOptions *options, ModelClient *client) {
    if (options->kind == REFLECTOR_API) return api_reflector_create(&options->api);
    if (options->kind == REFLECTOR_SELF) return self_reflector_create(options, client);
    return contrast_reflector_create();
}
