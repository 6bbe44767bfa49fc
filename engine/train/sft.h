/* sft.h: supervised fine-tuning. A step is one update, on the cross-entropy of the assistant's
 * tokens in sft.batch records. Each response follows the prompt that a rollout would have. */
#ifndef TRAIN_SFT_H
#define TRAIN_SFT_H
#include "engine/rollout/episode.h"
#include "engine/text/conversation.h"
#include "engine/train/options.h"
#include "engine/train/trainer.h"

/* A chat, if it has messages, or else an episode. Either has something to train on. */
typedef struct {
    Conversation chat;
    Episode episode;
    char *task_id; /* of an episode; may be empty */
    const char *path;
    size_t line;
} SftRecord;

/* All zeros is empty. */
typedef struct {
    VEC(SftRecord) items;
    Strings paths;
    size_t n_episodes, n_left_out;
    uint64_t digest; /* of all that was kept */
} SftDataset;

/* Leaves out episodes with an error or no valid turn and, with sft.successes_only, those that were
 * not won. Fails if nothing remains. The caller frees them, also after a failure. */
bool sft_dataset_read(SftDataset *dataset, const SftOptions *options, Error *err);
void sft_dataset_free(SftDataset *dataset);

typedef struct {
    Algorithm algorithm;
    const RolloutContext *context;
    SftDataset *dataset;
} Sft;

/* Changes the settings that do not apply, and sets run.steps. */
bool sft_adapt_settings(Config config, const SftOptions *options, const SftDataset *dataset,
                        Error *err);

/* Rewords responses that are not of the kind that the settings ask for. Refuses records that
 * are too long, or whose tasks are held out. Borrows both. */
bool sft_prepare(Sft *sft, const RolloutContext *context, SftDataset *dataset, Error *err);

#endif
