/* checksums.h: a folder's checksums.json, which gives the size and CRC-32 of its other files. */
#ifndef BASE_CHECKSUMS_H
#define BASE_CHECKSUMS_H
#include "engine/base/error.h"

#define CHECKSUMS_FILE "checksums.json"

/* Measures one file ahead of checksums_write, so that several ranks can share that work. */
bool checksums_note(const char *folder, const char *name, Error *err);
bool checksums_write(const char *folder, Error *err);
/* Names the first listed file that is missing or has changed, which sets *is_damaged, or that
 * cannot be read, which does not. */
bool checksums_verify(const char *folder, bool *is_damaged, Error *err);

#endif
