#include "engine/base/alloc.h"

#include <stdio.h>

static void *checked(void *memory) {
    if (memory) return memory;
    fputs("twinroll: out of host memory\n", stderr);
    abort();
}

void *alloc_zeroed(size_t n_items, size_t item_bytes) {
    return checked(calloc(MAX(n_items, 1), item_bytes));
}

char *alloc_string(const char *string) { return checked(strdup(string)); }

void *alloc_grow(void *items, size_t *capacity, size_t n_wanted, size_t item_bytes) {
    if (items && n_wanted <= *capacity) return items;
    *capacity = MAX(MAX(n_wanted, 4), 2 * *capacity);
    return checked(reallocarray(items, *capacity, item_bytes));
}

void ids_append(Ids *ids, const int32_t *items, size_t n) {
    if (n == 0) return;
    VEC_RESERVE(ids, ids->n + n);
    memcpy(ids->items + ids->n, items, n * sizeof *items);
    ids->n += n;
}

bool ids_have(const Ids *ids, int32_t id) {
    for (size_t i = 0; i < ids->n; i++)
        if (ids->items[i] == id) return true;
    return false;
}

void strings_add(Strings *strings, const char *string) { VEC_PUSH(strings, alloc_string(string)); }

size_t strings_intern(Strings *strings, const char *string) {
    size_t i = 0;
    while (i < strings->n && strcmp(strings->items[i], string) != 0) i++;
    if (i == strings->n) strings_add(strings, string);
    return i;
}

void strings_free(Strings *strings) {
    for (size_t i = 0; i < strings->n; i++) free(strings->items[i]);
    VEC_FREE(strings);
}

int compare_int32(const void *a, const void *b) {
    return COMPARE(*(const int32_t *)a, *(const int32_t *)b);
}

int compare_uint64(const void *a, const void *b) {
    return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

int compare_strings(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}
