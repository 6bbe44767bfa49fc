/* trained.h: the settings that open a trained agent, with its adapter in lora.init and its memory
 * in skills.init. */
#ifndef SHARED_TRAINED_H
#define SHARED_TRAINED_H
#include "engine/run/checkpoint.h"
#include "tools/twinroll/shared/settings.h"

#define EXPORT_MANIFEST_FILE "agent.json"

enum { EXPORT_FORMAT_VERSION = 1 };

/* From a checkpoint, or a run's newest. The caller frees what `found` gets, also after a failure.
 */
bool settings_read_trained(Settings *settings, FoundCheckpoint *found, const char *folder,
                           Error *err);
bool settings_read_export(Settings *settings, const char *folder, Error *err);

#endif
