/* digest.h: as much of a catalogue as a page can hold. */
#ifndef REPORT_DIGEST_H
#define REPORT_DIGEST_H
#include "tools/twinroll/report/catalogue.h"

/* {step, tips, total, entries, histogram}, for the caller to delete. The entries of a large
 * catalogue are its extremes. The histogram is of all skills that have been credited: for each
 * pool, the counts of utilities that round to -1, -0.9, ..., 1. */
cJSON *digest_create(const Catalogue *catalogue, const Redaction *redaction);

#endif
