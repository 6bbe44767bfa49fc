/* text_file.h: reads a text that a person wrote, however their editor saved it. */
#ifndef SKILLBANK_TEXT_FILE_H
#define SKILLBANK_TEXT_FILE_H
#include "engine/base/text.h"

/* *out is a new string with no byte-order mark, whose lines end in "\n"; or NULL on failure.
 * Refuses a file that is not UTF-8, or is above `max_bytes`. */
bool text_file_read(char **out, const char *path, size_t max_bytes, Error *err);

#endif
