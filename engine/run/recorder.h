/* recorder.h: writes the run folder on rank 0: each step's records, and checkpoints when due.
 *
 * A checkpoint comes after its step's records, and resuming sets aside those after it, so a kill
 * at any moment leaves a run that goes on as if undisturbed. The last finished step is always at
 * hand as a snapshot, which can be saved however far the next one has got, or with all weights as
 * far as shard_saver.h says. Not thread-safe. */
#ifndef RUN_RECORDER_H
#define RUN_RECORDER_H
#include "engine/run/checkpoint.h"
#include "engine/run/run_config.h"
#include "engine/run/run_history.h"

/* What is recorded. It borrows all that it points to. */
typedef struct {
    const RunOptions *options;
    Config config; /* every setting */
    TrainState state;
    EnvInputs environment;
    bool embeds;
} Run;

typedef struct Recorder Recorder;

/* A copy of `config`, for config_destroy, with the rank and the alpha that any adapter turned out
 * to have. That is what a run records. */
Config recorder_resolve_config(Config config, const Adapter *adapter);

/* Takes run.dir, checks that it is this run's, and finds the step to resume from, or 0. It changes
 * no record. The caller destroys the recorder, also after a failure. */
bool recorder_open(Recorder **out, int *saved_step, const Run *run, Error *err);
/* Accepts NULL. */
void recorder_destroy(Recorder *recorder);
/* The first step that this job will record: 0 for a new run, and the saved step itself if that was
 * saved before its validation. */
int recorder_first_step(const Recorder *recorder);

/* Once that step is restored: refuses other models, and changed settings that no step is left to
 * apply to. It changes no record. */
bool recorder_check(Recorder *recorder, Error *err);
/* After that check: whether the setting differs from that of the run's last start. */
bool recorder_has_changed(const Recorder *recorder, const char *key);
/* Whether this start validates otherwise than the saved step would have. */
bool recorder_has_new_validation(const Recorder *recorder);
/* Then brings the folder back to that step, if any step is left. */
bool recorder_begin(Recorder *recorder, Error *err);
/* What a step leaves. All zeros to begin with. */
typedef struct {
    Text episodes, validation; /* episode logs; either may be empty */
    cJSON *metrics;
    float *params; /* a host copy of the adapter; NULL at step 0, and with all weights */
    bool is_held;  /* recorder_hold has had it, in this job or the last */
} StepOutput;

/* With all weights, between a step's training and its validation: makes it the step that a stop
 * saves. It records all but the metrics, which such a checkpoint then keeps. */
bool recorder_hold(Recorder *recorder, int step, StepOutput *result, Error *err);
/* Those metrics, for the caller to delete, if the run resumes from such a checkpoint and has yet to
 * record its step. Otherwise NULL. */
cJSON *recorder_copy_unvalidated(const Recorder *recorder);

/* Records a finished step, and saves it if it is due or the best so far. It may take over `params`,
 * and then leaves NULL. */
bool recorder_add(Recorder *recorder, int step, StepOutput *result, Error *err);
/* Saves the last recorded step, unless that has been done or tried. */
bool recorder_save(Recorder *recorder, Error *err);

#endif
