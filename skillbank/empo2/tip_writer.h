/* tip_writer.h: has the policy read each of its episodes and write one sentence on it. */
#ifndef SKILLBANK_EMPO2_TIP_WRITER_H
#define SKILLBANK_EMPO2_TIP_WRITER_H
#include "engine/rollout/memory.h"
#include "skillbank/empo2/options.h"

/* Makes an array, for the caller to delete, with a list for each group. Each episode without an
 * error has {"buffer", "key", "score", "text"} there. The text is empty if the policy wrote
 * nothing, and missing if it had no room to read even the last turn. */
bool tips_write(cJSON **out, const Groups *groups, int step, ModelClient *client,
                const TipOptions *options, Error *err);

#endif
