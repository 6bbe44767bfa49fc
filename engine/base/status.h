/* status.h: a live bar at the foot of a terminal. Where stderr is a file or a pipe, as in a Slurm
 * job, and on ranks other than 0, these do nothing. Only for the main thread. */
#ifndef BASE_STATUS_H
#define BASE_STATUS_H
#include <stddef.h>

/* From now on the bar measures the run. `seconds_left` is 0 if it is not known yet. */
void status_begin_step(int step, int n_steps, double seconds_left);
/* Shows what is being done, and how much of it unless `n_total` is 0. Cheap enough for every pass
 * of the model. `activity` must outlive the bar. */
void status_show(const char *activity, size_t n_done, size_t n_total);
void status_clear(void);

#endif
