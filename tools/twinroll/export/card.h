/* card.h: the export's README.md, a Hugging Face model card. */
#ifndef EXPORT_CARD_H
#define EXPORT_CARD_H
#include "engine/base/json.h"

bool card_write(const char *folder, const cJSON *manifest, Error *err);

/* Two lines on what merging lost, from the manifest's "merge", for the caller to free. */
char *card_describe_merge(const cJSON *merge);

#endif
