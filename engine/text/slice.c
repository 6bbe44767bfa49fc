#include "engine/text/slice.h"

#include <assert.h>
#include <utf8proc.h>

void slice_append(Text *text, Slice slice) { text_add_bytes(text, slice.bytes, slice.n); }

size_t slice_find(Slice slice, Slice needle) {
    const char *found = memmem(slice.bytes, slice.n, needle.bytes, needle.n);
    return found ? (size_t)(found - slice.bytes) : slice.n;
}

int32_t slice_next(Slice *slice) {
    int32_t character = 0;
    utf8proc_ssize_t n_bytes =
        utf8proc_iterate((const uint8_t *)slice->bytes, (utf8proc_ssize_t)slice->n, &character);
    assert(n_bytes > 0);
    *slice = slice_from(*slice, (size_t)n_bytes);
    return character;
}

Slice slice_trim_start(Slice slice, CharacterTest *drop) {
    for (Slice rest = slice; rest.n > 0 && drop(slice_next(&rest));) slice = rest;
    return slice;
}

Slice slice_trim_end(Slice slice, CharacterTest *drop) {
    while (slice.n > 0) {
        size_t start = slice.n - 1;
        while (start > 0 && is_continuation_byte(slice.bytes[start])) start--;
        Slice last = slice_from(slice, start);
        if (!drop(slice_next(&last))) break;
        slice.n = start;
    }
    return slice;
}

bool is_white_space(int32_t character) {
    return is_python_space(character) && (character < 0x1C || character > 0x1F);
}

bool utf8_check(const char *string, Error *err) {
    for (size_t at = 0, n = strlen(string); at < n;) {
        uint64_t word = 0;
        if (n - at >= sizeof word) memcpy(&word, string + at, sizeof word);
        if (word && !(word & 0x8080808080808080)) { /* eight ASCII characters */
            at += sizeof word;
            continue;
        }
        int32_t character = 0;
        const uint8_t *next = (const uint8_t *)string + at;
        utf8proc_ssize_t n_bytes = *next < 0x80 ? 1 : utf8proc_iterate(next, -1, &character);
        if (n_bytes < 0) return error_set(err, "the text is not UTF-8 at byte %zu", at);
        at += (size_t)n_bytes;
    }
    return true;
}
