/* prefix_cache.h: the block manager: which KV page holds which prefix, with LRU eviction.
 *
 * A page holds one token, so the cache is a trie whose nodes are the pages, and sequences share
 * exactly their common prefix, with nothing copied and nothing rounded to a block. A sequence pins
 * every page on its path. Unpinned pages stay until their room is needed, oldest first. */
#ifndef INFERENCE_PREFIX_CACHE_H
#define INFERENCE_PREFIX_CACHE_H
#include <stdbool.h>

#include "engine/base/alloc.h"

enum { NO_PAGE = -1, UNKNOWN_TOKEN = -1 };

typedef struct PrefixCache PrefixCache;

PrefixCache *prefix_cache_create(int n_pages);
/* Accepts NULL. */
void prefix_cache_destroy(PrefixCache *cache);
/* Forgets every prefix, and every pin. */
void prefix_cache_clear(PrefixCache *cache);

/* How many more pages can be pinned. */
int prefix_cache_room(const PrefixCache *cache);

/* Extends `path` by the page of `token`, pinning it, if the cache has one. */
bool prefix_cache_follow(PrefixCache *cache, Ids *path, int32_t token);
/* Extends `path` by a new, pinned page, which the caller must fill. Needs room for one.
 * A page of UNKNOWN_TOKEN is found by no other path, and ends this one until it is named. */
void prefix_cache_add(PrefixCache *cache, Ids *path, int32_t token);
/* Gives the last page of `path` its token. If the cache already has such a page, the path ends in
 * that one instead. */
void prefix_cache_name(PrefixCache *cache, Ids *path, int32_t token);
/* Unpins and removes the pages of `path` after the first `n_kept`. */
void prefix_cache_release(PrefixCache *cache, Ids *path, size_t n_kept);

#endif
