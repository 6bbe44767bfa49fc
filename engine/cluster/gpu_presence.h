/* gpu_presence.h: whether this process has a GPU, found without CUDA, which may not work. */
#ifndef CLUSTER_GPU_PRESENCE_H
#define CLUSTER_GPU_PRESENCE_H

/* What shows that a GPU is present or allocated, as a clause for the caller to free. NULL if there
 * is none, or if all are hidden on purpose. */
char *gpu_presence(void);

/* The newest CUDA that the driver serves, as 1000 * major + 10 * minor, or 0 with no driver. */
int gpu_driver_version(void);

#endif
