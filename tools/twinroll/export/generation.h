/* generation.h: makes transformers, and the servers that read its files, stop and sample as the
 * agent did in validation, whatever the base model's files say. */
#ifndef EXPORT_GENERATION_H
#define EXPORT_GENERATION_H
#include "tools/twinroll/export/trained.h"

/* Writes generation_config.json, and makes the end of a turn the end-of-sequence token in the
 * folder's other files. */
bool generation_write(const char *folder, const Trained *trained, Error *err);

#endif
