/* options.h: what writes skills, and where. */
#ifndef SKILLBANK_REFLECTORS_OPTIONS_H
#define SKILLBANK_REFLECTORS_OPTIONS_H
#include "engine/config/config.h"

typedef struct {
    char *url, *model, *key_env;
    int max_tokens;
    bool schema;
    int concurrency;
    double timeout_s;
    int retries;
} ApiOptions;

extern const ConfigRow API_ROWS[];

typedef enum { REFLECTOR_CONTRAST, REFLECTOR_SELF, REFLECTOR_API } ReflectorKind;
extern const char *const REFLECTOR_NAMES[];

typedef struct {
    ReflectorKind kind;
    int max_tokens;
    ApiOptions api;
} ReflectorOptions;

extern const ConfigRow REFLECTOR_ROWS[];

#endif
