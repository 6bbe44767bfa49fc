/* tensorboard.h: a run's metrics as TensorBoard's event files, in RUN/tensorboard.
 *
 * A file is only appended to, as TensorBoard may be reading it. Each start of the run begins
 * another, which tells readers to forget the steps that it will repeat. */
#ifndef RUN_TENSORBOARD_H
#define RUN_TENSORBOARD_H
#include "engine/base/json.h"

/* Sets *path to the new file, for the caller to free, also after a failure. */
bool tensorboard_begin(char **path, const char *run_dir, int first_step, Error *err);
/* Appends the paths, from run_dir, of the files that were begun at `first_step` or later. */
bool tensorboard_list(Strings *paths, const char *run_dir, int first_step, Error *err);
/* Each metric but "step" becomes a scalar of that name. */
bool tensorboard_add(const char *path, int step, const cJSON *metrics, Error *err);

#endif
