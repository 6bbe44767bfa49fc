/* text.h: a growable string, and the few operations on text that several modules need. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H
#include "engine/base/alloc.h"
#include "engine/base/error.h"

/* All zeros is empty. Once anything is added, `items` ends in a NUL that `n` does not count. */
typedef VEC(char) Text;

void text_add(Text *text, const char *string);
void text_add_bytes(Text *text, const char *bytes, size_t n_bytes);
void text_add_character(Text *text, int32_t character);
/* With line breaks as spaces, so that what is quoted cannot pose as another line. */
void text_add_in_line(Text *text, const char *bytes, size_t n_bytes);
PRINTF_LIKE(2) void text_addf(Text *text, const char *format, ...);
/* Hands over the string, never NULL, and leaves `text` empty. */
char *text_take(Text *text);

/* Each returns a new string for the caller to free. */
PRINTF_LIKE(1) char *text_format(const char *format, ...);
/* Valid UTF-8: NULs and broken sequences become U+FFFD. */
char *text_repair(const char *bytes, size_t n_bytes);
/* Likewise, and without white space at either end. */
char *text_trim(const char *bytes, size_t n_bytes);
/* Lower case, with each run of whitespace as one space and none at either end. */
char *text_fold(const char *bytes, size_t n_bytes);

/* Overwrites with "?" what could steer a terminal: C0 and C1 controls, but for tab and newline. */
void text_mask_controls(char *string);

/* What Python's str.strip removes. */
bool is_python_space(int32_t character);
static inline bool is_continuation_byte(char byte) { return ((uint8_t)byte & 0xC0) == 0x80; }
/* The length of UTF-8's byte-order mark if the bytes start with it, or else 0. */
size_t text_byte_order_mark(const char *bytes, size_t n_bytes);

bool text_equal(const char *a, const char *b);
bool text_starts_with(const char *string, const char *prefix);
bool text_ends_with(const char *string, const char *suffix);

#endif
