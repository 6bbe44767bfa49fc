#include "engine/inference/state_cache.h"

#include <sys/queue.h>

#include "engine/inference/prefix_cache.h"

typedef struct Slot {
    int32_t page;            /* NO_PAGE unless it is a snapshot */
    size_t used_in, made_in; /* batches, or 0 */
    TAILQ_ENTRY(Slot) link;
} Slot;

struct StateCache {
    Slot *slots;
    Slot **of_pages;
    size_t batch; /* from 1 */
    /* All that are no sequence's: the empty ones, and then from the least recently used on. */
    TAILQ_HEAD(, Slot) spare;
};

StateCache *state_cache_create(int n_slots, int n_pages) {
    StateCache *cache = NEW(StateCache);
    *cache = (StateCache){NEW_ARRAY(Slot, n_slots), NEW_ARRAY(Slot *, n_pages), 1, {0}};
    TAILQ_INIT(&cache->spare);
    for (Slot *slot = cache->slots; slot < cache->slots + n_slots; slot++) {
        slot->page = NO_PAGE;
        TAILQ_INSERT_TAIL(&cache->spare, slot, link);
    }
    return cache;
}

void state_cache_destroy(StateCache *cache) {
    if (!cache) return;
    free(cache->slots);
    free(cache->of_pages);
    free(cache);
}

static void empty(StateCache *cache, Slot *slot) {
    if (slot->page != NO_PAGE) cache->of_pages[slot->page] = NULL;
    slot->page = NO_PAGE;
    slot->used_in = slot->made_in = 0;
}

void state_cache_clear(StateCache *cache) {
    Slot *slot;
    TAILQ_FOREACH (slot, &cache->spare, link) empty(cache, slot);
}

void state_cache_begin_batch(StateCache *cache) { cache->batch++; }

int32_t state_cache_take(StateCache *cache) {
    Slot *slot = TAILQ_FIRST(&cache->spare);
    while (slot && slot->used_in == cache->batch) slot = TAILQ_NEXT(slot, link);
    if (!slot) return NO_SLOT;
    TAILQ_REMOVE(&cache->spare, slot, link);
    empty(cache, slot);
    return (int32_t)(slot - cache->slots);
}

void state_cache_leave(StateCache *cache, int32_t index, int32_t page) {
    Slot *slot = &cache->slots[index];
    if (cache->of_pages[page]) {
        TAILQ_INSERT_HEAD(&cache->spare, slot, link);
        return;
    }
    slot->page = page;
    cache->of_pages[page] = slot;
    TAILQ_INSERT_TAIL(&cache->spare, slot, link);
}

bool state_cache_has(const StateCache *cache, int32_t page) {
    return cache->of_pages[page] && cache->of_pages[page]->made_in != cache->batch;
}

int32_t state_cache_read(StateCache *cache, int32_t page) {
    Slot *slot = cache->of_pages[page];
    slot->used_in = cache->batch;
    TAILQ_REMOVE(&cache->spare, slot, link);
    TAILQ_INSERT_TAIL(&cache->spare, slot, link);
    return (int32_t)(slot - cache->slots);
}

int32_t state_cache_add(StateCache *cache, int32_t page) {
    int32_t index = cache->of_pages[page] ? NO_SLOT : state_cache_take(cache);
    if (index == NO_SLOT) return NO_SLOT;
    state_cache_leave(cache, index, page);
    cache->slots[index].used_in = cache->slots[index].made_in = cache->batch;
    return index;
}

void state_cache_forget(StateCache *cache, int32_t page) {
    Slot *slot = cache->of_pages[page];
    if (!slot) return;
    empty(cache, slot);
    TAILQ_REMOVE(&cache->spare, slot, link);
    TAILQ_INSERT_HEAD(&cache->spare, slot, link);
}
