/* sft.h: the Algorithm of `sft`. A step is one update, on the cross-entropy of the assistant's
 * tokens in sft.batch demonstrations. Each response follows the prompt that a rollout would have.
 */
#ifndef TRAIN_SFT_H
#define TRAIN_SFT_H
#include "engine/train/demonstrations.h"
#include "engine/train/trainer.h"

typedef struct {
    Algorithm algorithm;
    const RolloutContext *context;
    Demonstrations *demonstrations;
} Sft;

/* Changes the settings that do not apply, and sets run.steps. */
bool sft_adapt_settings(Config config, const SftOptions *options,
                        const Demonstrations *demonstrations, Error *err);

/* Rewords responses that are not of the kind that the settings ask for. Refuses demonstrations that
 * are too long, or whose tasks are held out. Borrows both. */
bool sft_prepare(Sft *sft, const RolloutContext *context, Demonstrations *demonstrations,
                 Error *err);

#endif
