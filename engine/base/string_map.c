#include "engine/base/string_map.h"

#include "engine/base/rng.h"

typedef struct StringMapSlot {
    uint64_t hash; /* 0 in an empty slot */
    size_t offset, n_bytes;
    int64_t value;
} Slot;

static uint64_t hash_key(const char *key, size_t n_bytes) {
    return rng_derive_bytes(0, key, n_bytes) | 1ULL << 63;
}

/* The slot that holds the key, or the empty one where it belongs. */
static Slot *find_slot(const StringMap *map, uint64_t hash, const char *key, size_t n_bytes) {
    for (size_t i = hash;; i++) {
        Slot *slot = &map->slots[i & (map->n_slots - 1)];
        if (!slot->hash || (slot->hash == hash && slot->n_bytes == n_bytes &&
                            memcmp(map->keys.items + slot->offset, key, n_bytes) == 0))
            return slot;
    }
}

static void grow(StringMap *map) {
    AUTO_FREE Slot *old = map->slots;
    size_t n_old = map->n_slots;
    map->n_slots = MAX(16, 2 * n_old);
    map->slots = NEW_ARRAY(Slot, map->n_slots);
    for (size_t i = 0; i < n_old; i++)
        if (old[i].hash)
            *find_slot(map, old[i].hash, map->keys.items + old[i].offset, old[i].n_bytes) = old[i];
}

int64_t string_map_get(const StringMap *map, const char *key, size_t n_bytes) {
    if (map->n == 0) return -1;
    const Slot *slot = find_slot(map, hash_key(key, n_bytes), key, n_bytes);
    return slot->hash ? slot->value : -1;
}

static Slot *find_or_add(StringMap *map, const char *key, size_t n_bytes) {
    if (2 * map->n >= map->n_slots) grow(map);
    uint64_t hash = hash_key(key, n_bytes);
    Slot *slot = find_slot(map, hash, key, n_bytes);
    if (!slot->hash) {
        *slot = (Slot){hash, map->keys.n, n_bytes, (int64_t)map->n++};
        text_add_bytes(&map->keys, key, n_bytes);
    }
    return slot;
}

void string_map_put(StringMap *map, const char *key, size_t n_bytes, int64_t value) {
    find_or_add(map, key, n_bytes)->value = value;
}

size_t string_map_number(StringMap *map, const char *key, size_t n_bytes) {
    return (size_t)find_or_add(map, key, n_bytes)->value;
}

StringMap string_map_of(const Strings *strings) {
    StringMap map = {0};
    text_add(&map.keys, ""); /* or the static analyser takes them for NULL */
    for (size_t i = 0; i < strings->n; i++)
        string_map_put(&map, strings->items[i], strlen(strings->items[i]), (int64_t)i);
    return map;
}

void string_map_free(StringMap *map) {
    free(map->slots);
    VEC_FREE(&map->keys);
    *map = (StringMap){0};
}
