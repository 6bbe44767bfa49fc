/* recorder.h: rank 0's keeping of the run folder: each step's records, and when to save.
 *
 * A checkpoint comes after its step's records, and resuming sets aside those after it, so a kill
 * at any moment leaves a run that goes on as if undisturbed. The last finished step is always at
 * hand as a snapshot, which can be saved however far the next one has got. Not thread-safe. */
#ifndef RUN_RECORDER_H
#define RUN_RECORDER_H
#include "engine/train/rollout_context.h"

typedef struct Recorder Recorder;

/* Takes run.dir, checks that it is this run's, and finds the step to resume from, or 0. It changes
 * no record. Borrows `context`. The caller destroys the recorder, also after a failure. */
bool recorder_open(Recorder **out, int *saved_step, const RolloutContext *context, Error *err);
/* Accepts NULL. */
void recorder_destroy(Recorder *recorder);

/* Once that step is restored: refuses other models, and changed settings that no step is left to
 * apply to. It changes no record. */
bool recorder_check(Recorder *recorder, Error *err);
/* Then brings the folder back to that step, if any step is left. */
bool recorder_begin(Recorder *recorder, Error *err);
/* Records a finished step, and saves it if it is due or the best so far. Either text of episodes
 * may be empty. */
bool recorder_add(Recorder *recorder, int step, const Text *episodes, const Text *validation,
                  const cJSON *metrics, Error *err);
/* Saves the last recorded step, unless that has been done or tried. Uses no device. */
bool recorder_save(Recorder *recorder, Error *err);

/* Whether something that comes every so many steps, and at the last, is due. */
bool step_is_due(int step, int every, const Settings *settings);

#endif
