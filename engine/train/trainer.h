/* trainer.h: the loop over steps, with its validations, records and checkpoints. */
#ifndef TRAIN_TRAINER_H
#define TRAIN_TRAINER_H
#include "engine/run/recorder.h"
#include "engine/train/rollout_context.h"

/* RL or SFT: what a step does. An implementation embeds this as its first member. */
typedef struct Algorithm Algorithm;
struct Algorithm {
    /* Runs step `number`, from 1, on every rank. Adds to `metrics`, and on rank 0 to `episodes`, if
     * it rolled out any. */
    bool (*step)(Algorithm *, Text *episodes, cJSON *metrics, int number, Error *err);
};

typedef struct Trainer Trainer;

/* Takes run.dir, and restores its newest whole checkpoint if there is one. Bad input leaves the
 * folder's records as they were. From now on, if `watchdog` ends the job, it saves the last
 * finished step. Borrows all. `config` is every setting. The caller destroys the trainer, also
 * after a failure. */
bool trainer_create(Trainer **out, const RolloutContext *context, Config config,
                    const EnvInputs *environment, Watchdog *watchdog, Error *err);
/* Accepts NULL. */
void trainer_destroy(Trainer *trainer);

/* Runs the steps that are left. After a failure it saves the last one that finished. */
bool trainer_run(Trainer *trainer, Algorithm *algorithm, Error *err);

#endif
