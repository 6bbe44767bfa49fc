/* options.h: the settings of `serve`. */
#ifndef SERVE_OPTIONS_H
#define SERVE_OPTIONS_H
#include "engine/config/config.h"

/* Not a setting, since a run's settings are saved with it. */
#define SERVE_KEY_VARIABLE "TWINROLL_API_KEY"

typedef struct {
    char *host;
    int port, context;
} ServeOptions;

extern const ConfigRow SERVE_ROWS[];

#endif
