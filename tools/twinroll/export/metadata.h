/* metadata.h: the files of an export that say how to run the agent as it was trained: agent.json
 * (the manifest, whose members docs/export.md lists), generation_config.json and a model card. */
#ifndef EXPORT_METADATA_H
#define EXPORT_METADATA_H
#include "engine/model/formats/merge.h"
#include "tools/twinroll/export/drift.h"

/* For the caller to delete. Starts the environment if the run has not stored its prompt format. */
cJSON *manifest_create(const SavedRun *saved);
void manifest_add_merge(cJSON *manifest, const Merge *merge, const Drift *drift);
/* Two lines on what merging lost, for the caller to free. */
char *manifest_describe_merge(const cJSON *manifest);

/* Writes all three, after the tokenizer and the weights. transformers, and the servers that read
 * its files, then stop and sample as validation did, whatever the base model's files say. */
bool metadata_write(const char *folder, const cJSON *manifest, const SavedRun *saved, Error *err);

#endif
