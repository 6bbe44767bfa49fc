/* tips.h: EMPO²'s tips: the policy writes a sentence on each of its episodes, and later turns
 * retrieve the best of those whose situation is near. */
#ifndef SKILLBANK_EMPO2_TIPS_H
#define SKILLBANK_EMPO2_TIPS_H
#include "engine/rollout/memory.h"
#include "skillbank/empo2/buffers.h"
#include "skillbank/empo2/empo2.h"
#include "skillbank/retrieval/embedding.h"

typedef struct {
    const TipOptions *options; /* borrowed */
    TipBuffers buffers;
    EmbeddingCache cache;
} TipStore;

/* Borrowed from an episode that has begun. */
static inline const char *buffer_name(const Episode *episode, const TipOptions *options) {
    return episode->kind && options->buffer == BUFFER_PER_KIND ? episode->kind : episode->task_id;
}

/* As Memory.recall. Of the tips whose keys are near the situation, it shows those with the highest
 * scores; ties go to the nearer, and then to the newer. */
bool tip_store_recall(TipStore *store, Episode *const *episodes, size_t n_episodes, Error *err);

/* Makes an array, for the caller to delete, with a list for each group. Each episode without an
 * error has {"buffer", "key", "score", "text"} there. The text is empty if the policy wrote
 * nothing, and missing if it had no room to read even the last turn. */
bool tips_write(cJSON **out, const Groups *groups, int step, ModelClient *client,
                const TipOptions *options, Error *err);

#endif
