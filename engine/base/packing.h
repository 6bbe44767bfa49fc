/* packing.h: values as bytes, for messages between ranks and for binary files. Numbers are
 * little-endian, a count has 64 bits, and an array or a string follows its count. */
#ifndef BASE_PACKING_H
#define BASE_PACKING_H
#include "engine/base/text.h"

void pack_count(Text *out, size_t count);
void pack_array(Text *out, const void *items, size_t n_items, size_t item_bytes);
#define PACK_VEC(out, vec) pack_array(out, (vec)->items, (vec)->n, sizeof *(vec)->items)
void pack_string(Text *out, const char *string);
void pack_strings(Text *out, const Strings *strings);

/* Borrows its bytes. Once it has run out of them it is `broken`, and gives only empty values. */
typedef struct {
    const char *next;
    size_t n_left;
    bool broken;
} Unpacker;

static inline Unpacker unpacker_make(const Text *bytes) {
    return (Unpacker){.next = bytes->items, .n_left = bytes->n};
}

size_t unpack_count(Unpacker *in);
/* An array of bytes, left in place. */
Unpacker unpack_view(Unpacker *in);

/* These give copies, for the caller to free. */
void *unpack_array(Unpacker *in, size_t *n_items, size_t item_bytes);
/* Into an empty VEC. */
#define UNPACK_VEC(in, vec)                                                                        \
    ((vec)->items = unpack_array(in, &(vec)->n, sizeof *(vec)->items), (vec)->capacity = (vec)->n)
char *unpack_string(Unpacker *in);
Strings unpack_strings(Unpacker *in);

#endif
