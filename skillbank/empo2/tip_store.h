/* tip_store.h: the buffers of a run, with all that it takes to search them. */
#ifndef SKILLBANK_EMPO2_TIP_STORE_H
#define SKILLBANK_EMPO2_TIP_STORE_H
#include "skillbank/empo2/buffers.h"
#include "skillbank/empo2/options.h"
#include "skillbank/retrieval/embedding_cache.h"

typedef struct {
    const TipOptions *options; /* borrowed */
    Buffers buffers;
    EmbeddingCache cache;
} TipStore;

/* Borrowed from an episode that has begun. */
static inline const char *buffer_name(const Episode *episode, const TipOptions *options) {
    return episode->kind && options->buffer == BUFFER_PER_KIND ? episode->kind : episode->task_id;
}

/* As Memory.recall. Of the tips whose keys are near the situation, it shows those with the highest
 * scores; ties go to the nearer, and then to the newer. */
bool tip_store_recall(TipStore *store, Episode *const *episodes, size_t n_episodes, Error *err);

#endif
