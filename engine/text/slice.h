/* slice.h: a borrowed stretch of valid UTF-8, with no NUL after it. */
#ifndef TEXT_SLICE_H
#define TEXT_SLICE_H
#include "engine/base/text.h"

typedef struct {
    const char *bytes;
    size_t n;
} Slice;

typedef bool CharacterTest(int32_t character);

static inline Slice slice_of(const char *string) { return (Slice){string, strlen(string)}; }
static inline Slice slice_of_text(const Text *text) {
    return (Slice){text->items ? text->items : "", text->n};
}
static inline Slice slice_before(Slice slice, size_t end) { return (Slice){slice.bytes, end}; }
static inline Slice slice_from(Slice slice, size_t start) {
    return (Slice){slice.bytes + start, slice.n - start};
}

void slice_append(Text *text, Slice slice);
static inline bool slice_starts_with(Slice slice, const char *prefix) {
    return slice.n >= strlen(prefix) && memcmp(slice.bytes, prefix, strlen(prefix)) == 0;
}
static inline bool slice_equal(Slice slice, const char *string) {
    return slice.n == strlen(string) && slice_starts_with(slice, string);
}
/* The offset of the first occurrence, or slice.n. */
size_t slice_find(Slice slice, Slice needle);
/* Removes the first character of a slice that is not empty, and returns it. */
int32_t slice_next(Slice *slice);

Slice slice_trim_start(Slice slice, CharacterTest *drop);
Slice slice_trim_end(Slice slice, CharacterTest *drop);

/* Unicode's White_Space. */
bool is_white_space(int32_t character);

/* For text from outside, before it becomes a slice. */
bool utf8_check(const char *string, Error *err);

#endif
