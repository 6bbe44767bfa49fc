/* validate.h: success on held-out tasks, with the memory and without it. */
#ifndef TRAIN_VALIDATE_H
#define TRAIN_VALIDATE_H
#include "engine/train/rollout_context.h"

/* Adds the val/... figures to `metrics`. The tasks do not depend on the seed, and the samples do
 * not depend on the step. The memory learns nothing. Rank 0's `episodes` gains the log of all. */
bool validate(const RolloutContext *context, Text *episodes, cJSON *metrics, Error *err);

/* One of eval.trials validations, counted from 1, with the same start states and other samples.
 * Each plays a task eval.samples times. After each but the last, the memory, which must be one that
 * `adapts`, learns from its tries and adds its own figures. */
bool validate_trial(const RolloutContext *context, Text *episodes, cJSON *metrics, int trial,
                    Error *err);

/* The next k for which there is a val/pass@k, from 0: the powers of two below `n_samples`, and then
 * that. 0 after the last, and for one sample. */
int validate_next_k(int k, int n_samples);

/* Names the validation tasks that are training tasks too, by their id or by their content. */
void validate_warn_of_overlap(const RolloutContext *context);

/* Fails if faults that were not the agent's took most of that validation's episodes, or if none of
 * one arm finished. */
bool validate_check_scored(const cJSON *metrics, Error *err);

#endif
