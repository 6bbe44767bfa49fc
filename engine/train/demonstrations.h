/* demonstrations.h: the episodes and chats of sft.data, as text. */
#ifndef TRAIN_DEMONSTRATIONS_H
#define TRAIN_DEMONSTRATIONS_H
#include "engine/rollout/episode.h"
#include "engine/text/messages.h"
#include "engine/train/options.h"

/* A chat, if it has messages, or else an episode. Either has something to train on. */
typedef struct {
    Messages messages;
    cJSON *json; /* holds their contents */
    Episode episode;
    char *task_id; /* of an episode; may be empty */
    const char *path;
    size_t line;
} Demonstration;

/* All zeros is empty. */
typedef struct {
    VEC(Demonstration) items;
    Strings paths;
    size_t n_episodes, n_left_out;
    uint64_t digest; /* of all that was kept */
} Demonstrations;

/* Leaves out episodes with an error or no valid turn and, with sft.successes_only, those that were
 * not won. Fails if nothing remains. The caller frees them, also after a failure. */
bool demonstrations_read(Demonstrations *demonstrations, const SftOptions *options, Error *err);
void demonstrations_free(Demonstrations *demonstrations);

#endif
