/* copies.h: the files that an export takes over from the base model and the checkpoint. They are
 * copies, never links, so the export outlives both. */
#ifndef EXPORT_COPIES_H
#define EXPORT_COPIES_H
#include "tools/twinroll/export/saved_run.h"

/* With the chat template that the run used. */
bool copy_tokenizer(const char *folder, const SavedRun *saved, Error *err);
/* As skills.json or tips.json, if the method has either. */
bool copy_memory(const char *folder, const SavedRun *saved, Error *err);
/* These go with the base's weights. */
bool copy_licences(const char *folder, const SavedRun *saved, Error *err);

#endif
