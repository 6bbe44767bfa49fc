/* run_of.h: finds the run that a checkpoint lies in. */
#ifndef SHARED_RUN_OF_H
#define SHARED_RUN_OF_H

/* The RUN, with a config, of RUN/checkpoints/NAME or of RUN/best, for the caller to free; or NULL.
 * Either may be a link: `best` is one until a copy follows it, and `checkpoints` may lead to
 * another disk. */
char *run_of_checkpoint(const char *checkpoint);

#endif
