/* manifest.h: agent.json, which holds what it takes, beside the weights and the memory, to run the
 * agent as it was trained. docs/export.md lists its members. */
#ifndef EXPORT_MANIFEST_H
#define EXPORT_MANIFEST_H
#include "engine/model/formats/merge.h"
#include "tools/twinroll/export/drift.h"

#define MANIFEST_FILE "agent.json"

/* For the caller to delete. */
cJSON *manifest_create(const Trained *trained);
void manifest_add_merge(cJSON *manifest, const Merge *merge, const Drift *drift);

#endif
