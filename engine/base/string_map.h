/* string_map.h: a hash table from byte strings to numbers. It keeps copies of its keys. */
#ifndef BASE_STRING_MAP_H
#define BASE_STRING_MAP_H
#include "engine/base/text.h"

/* All zeros is empty. */
typedef struct {
    struct StringMapSlot *slots;
    size_t n, n_slots;
    Text keys;
} StringMap;

/* The key's value, or -1. */
int64_t string_map_get(const StringMap *map, const char *key, size_t n_bytes);
/* Adds or replaces. `value` is not negative. */
void string_map_put(StringMap *map, const char *key, size_t n_bytes, int64_t value);
/* The key's value, which for a new key is the number of keys before it. */
size_t string_map_number(StringMap *map, const char *key, size_t n_bytes);
/* From each string to its last place in the list. */
StringMap string_map_of(const Strings *strings);
/* Leaves the map empty. */
void string_map_free(StringMap *map);

#endif
