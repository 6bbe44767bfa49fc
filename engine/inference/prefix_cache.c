#include "engine/inference/prefix_cache.h"

#include <assert.h>
#include <sys/queue.h>

#include "engine/base/rng.h"

typedef struct Page {
    int32_t parent, token, n_pins;
    LIST_ENTRY(Page) in_bucket;
    TAILQ_ENTRY(Page) in_unpinned;
} Page;

typedef LIST_HEAD(Bucket, Page) Bucket;

struct PrefixCache {
    int n_pages, n_used, n_pinned;
    Page *pages;
    Bucket *buckets; /* [n_pages], by parent and token */
    /* A path is unpinned from its end, so a page comes before its parent: the first is a leaf. */
    TAILQ_HEAD(, Page) unpinned;
};

PrefixCache *prefix_cache_create(int n_pages) {
    PrefixCache *cache = NEW(PrefixCache);
    cache->n_pages = n_pages;
    cache->pages = NEW_ARRAY(Page, n_pages);
    cache->buckets = NEW_ARRAY(Bucket, n_pages);
    TAILQ_INIT(&cache->unpinned);
    return cache;
}

void prefix_cache_destroy(PrefixCache *cache) {
    if (!cache) return;
    free(cache->buckets);
    free(cache->pages);
    free(cache);
}

void prefix_cache_clear(PrefixCache *cache) {
    memset(cache->buckets, 0, (size_t)cache->n_pages * sizeof(Bucket));
    TAILQ_INIT(&cache->unpinned);
    cache->n_used = cache->n_pinned = 0;
}

int prefix_cache_room(const PrefixCache *cache) { return cache->n_pages - cache->n_pinned; }

static int32_t end_of(const Ids *path) { return path->n ? VEC_LAST(path) : NO_PAGE; }

static Bucket *bucket_of(const PrefixCache *cache, int32_t parent, int32_t token) {
    return &cache
                ->buckets[rng_derive((uint64_t)parent, (uint64_t)token) % (uint64_t)cache->n_pages];
}

bool prefix_cache_follow(PrefixCache *cache, Ids *path, int32_t token) {
    int32_t parent = end_of(path);
    Page *page = LIST_FIRST(bucket_of(cache, parent, token));
    while (page && (page->parent != parent || page->token != token))
        page = LIST_NEXT(page, in_bucket);
    if (!page) return false;
    if (page->n_pins++ == 0) {
        TAILQ_REMOVE(&cache->unpinned, page, in_unpinned);
        cache->n_pinned++;
    }
    VEC_PUSH(path, (int32_t)(page - cache->pages));
    return true;
}

static Page *take_page(PrefixCache *cache) {
    if (cache->n_used < cache->n_pages) return &cache->pages[cache->n_used++];
    Page *oldest = TAILQ_FIRST(&cache->unpinned);
    assert(oldest);
    TAILQ_REMOVE(&cache->unpinned, oldest, in_unpinned);
    LIST_REMOVE(oldest, in_bucket);
    return oldest;
}

static void append_page(PrefixCache *cache, Ids *path, Page *page, int32_t token) {
    *page = (Page){.parent = end_of(path), .token = token, .n_pins = 1};
    Bucket *bucket = bucket_of(cache, page->parent, token);
    LIST_INSERT_HEAD(bucket, page, in_bucket);
    VEC_PUSH(path, (int32_t)(page - cache->pages));
}

void prefix_cache_add(PrefixCache *cache, Ids *path, int32_t token) {
    append_page(cache, path, take_page(cache), token);
    cache->n_pinned++;
}

void prefix_cache_name(PrefixCache *cache, Ids *path, int32_t token) {
    Page *page = &cache->pages[path->items[--path->n]];
    assert(page->token == UNKNOWN_TOKEN && page->n_pins == 1);
    if (prefix_cache_follow(cache, path, token)) {
        TAILQ_INSERT_HEAD(&cache->unpinned, page, in_unpinned); /* the first to be taken */
        cache->n_pinned--;
        return;
    }
    LIST_REMOVE(page, in_bucket);
    append_page(cache, path, page, token);
}

void prefix_cache_release(PrefixCache *cache, Ids *path, size_t n_kept) {
    while (path->n > n_kept) {
        Page *page = &cache->pages[path->items[--path->n]];
        if (--page->n_pins) continue;
        TAILQ_INSERT_TAIL(&cache->unpinned, page, in_unpinned);
        cache->n_pinned--;
    }
}
