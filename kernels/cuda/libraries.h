/* libraries.h: loads NVIDIA's libraries, which then stay until the process ends. */
#ifndef KERNELS_CUDA_LIBRARIES_H
#define KERNELS_CUDA_LIBRARIES_H

#ifdef __cplusplus
extern "C" {
#endif

/* As dlopen, but LD_LIBRARY_PATH comes before the program's run path, which names the toolkit.
 * `needed` is NULL, or a library that must be of the same release, and so from the same folder. */
void *library_open(const char *name, const char *needed);

#ifdef __cplusplus
}
#endif
#endif
