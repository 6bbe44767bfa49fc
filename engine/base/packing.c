#include "engine/base/packing.h"

void pack_count(Text *out, size_t count) {
    text_add_bytes(out, (const char *)&(uint64_t){count}, sizeof(uint64_t));
}

void pack_array(Text *out, const void *items, size_t n_items, size_t item_bytes) {
    pack_count(out, n_items);
    text_add_bytes(out, items, n_items * item_bytes);
}

void pack_string(Text *out, const char *string) { pack_array(out, string, strlen(string), 1); }

void pack_strings(Text *out, const Strings *strings) {
    pack_count(out, strings->n);
    for (size_t i = 0; i < strings->n; i++) pack_string(out, strings->items[i]);
}

static Unpacker take(Unpacker *in, size_t n_items, size_t item_bytes) {
    if (n_items > in->n_left / item_bytes) *in = (Unpacker){.broken = true};
    if (in->broken || n_items == 0) return (Unpacker){.next = ""};
    Unpacker taken = {.next = in->next, .n_left = n_items * item_bytes};
    in->next += taken.n_left;
    in->n_left -= taken.n_left;
    return taken;
}

size_t unpack_count(Unpacker *in) {
    uint64_t count = 0;
    Unpacker taken = take(in, 1, sizeof count);
    memcpy(&count, taken.next, taken.n_left);
    return count;
}

Unpacker unpack_view(Unpacker *in) { return take(in, unpack_count(in), 1); }

void *unpack_array(Unpacker *in, size_t *n_items, size_t item_bytes) {
    Unpacker taken = take(in, unpack_count(in), item_bytes);
    *n_items = taken.n_left / item_bytes;
    return memcpy(alloc_zeroed(*n_items + 1, item_bytes), taken.next, taken.n_left);
}

char *unpack_string(Unpacker *in) {
    Unpacker taken = unpack_view(in);
    return text_repair(taken.next, taken.n_left);
}

Strings unpack_strings(Unpacker *in) {
    Strings strings = {0};
    for (size_t n = unpack_count(in); n && !in->broken; n--) VEC_PUSH(&strings, unpack_string(in));
    return strings;
}
