/* options.h: where the search environment finds its passages. */
#ifndef ENVS_SEARCH_OPTIONS_H
#define ENVS_SEARCH_OPTIONS_H
#include "engine/config/config.h"

typedef struct {
    char *corpus, *index, *url;
    int passages, retries;
} SearchOptions;

extern const ConfigRow SEARCH_ROWS[];

#endif
