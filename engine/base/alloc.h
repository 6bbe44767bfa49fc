/* alloc.h: host memory and growable arrays. Sizes that come from input are checked where they are
 * read, and large buffers are planned on the device, so running out here aborts with a message. */
#ifndef BASE_ALLOC_H
#define BASE_ALLOC_H
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h> /* MIN and MAX */

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* All are freed with free(). */
__attribute__((returns_nonnull)) void *alloc_zeroed(size_t n_items, size_t item_bytes);
__attribute__((returns_nonnull)) char *alloc_string(const char *string);
__attribute__((returns_nonnull)) void *alloc_grow(void *items, size_t *capacity, size_t n_wanted,
                                                  size_t item_bytes);

#define NEW(Type) ((Type *)alloc_zeroed(1, sizeof(Type)))
#define NEW_ARRAY(Type, n) ((Type *)alloc_zeroed((size_t)(n), sizeof(Type)))

/* Before the declaration of a local that owns something: release(&local) is called however its
 * scope ends, after the value of a `return` is computed. The local must be valid by then. */
#define AUTO(release) __attribute__((cleanup(release)))
/* For what free() takes, and for a VEC, whose first member is such a pointer. */
#define AUTO_FREE AUTO(free_local)
static inline void free_local(void *local) {
    void *owned = NULL;
    memcpy(&owned, local, sizeof owned);
    free(owned);
}

/* A growable array; all zeros is empty. The macros take its address and evaluate it repeatedly. */
#define VEC(Type)                                                                                  \
    struct {                                                                                       \
        __typeof__(Type) *items;                                                                   \
        size_t n, capacity;                                                                        \
    }
#define VEC_RESERVE(vec, n_wanted)                                                                 \
    ((vec)->items =                                                                                \
         alloc_grow((vec)->items, &(vec)->capacity, n_wanted, sizeof(__typeof__(*(vec)->items))))
/* The value must not itself read the array. */
#define VEC_PUSH(vec, ...) (VEC_RESERVE(vec, (vec)->n + 1), (vec)->items[(vec)->n++] = __VA_ARGS__)
#define VEC_LAST(vec) ((vec)->items[(vec)->n - 1])
#define VEC_SORT(vec, compare)                                                                     \
    ((vec)->n ? qsort((vec)->items, (vec)->n, sizeof *(vec)->items, compare) : (void)0)
#define VEC_FREE(vec) (free((vec)->items), (vec)->items = NULL, (vec)->n = (vec)->capacity = 0)

typedef VEC(int32_t) Ids;
typedef VEC(float) Floats;
typedef VEC(char *) Strings; /* owns its strings */

void ids_append(Ids *ids, const int32_t *items, size_t n);
bool ids_have(const Ids *ids, int32_t id);
void strings_add(Strings *strings, const char *string); /* copies it */
/* The first place of `string`, which is added at the end if it has none. */
size_t strings_intern(Strings *strings, const char *string);
void strings_free(Strings *strings);

/* -1, 0 or 1, for a comparator. It evaluates both twice. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* For qsort, ascending. Strings go in byte order. */
int compare_int32(const void *a, const void *b);
int compare_uint64(const void *a, const void *b);
int compare_strings(const void *a, const void *b);

#endif
