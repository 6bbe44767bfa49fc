/* names.h: distinct names, numbered from 0 in the order in which they came. */
#ifndef ALFWORLD_NAMES_H
#define ALFWORLD_NAMES_H
#include "engine/base/string_map.h"

/* All zeros is empty. */
typedef struct {
    Strings list;
    StringMap numbers;
} Names;

/* The name's number, or -1. */
int names_find(const Names *names, const char *name);
/* The name's number, which is the next one if it is new. */
int names_add(Names *names, const char *name);
void names_free(Names *names);

#endif
