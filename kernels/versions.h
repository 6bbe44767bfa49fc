/* versions.h: which of NVIDIA's libraries a job would load. */
#ifndef KERNELS_VERSIONS_H
#define KERNELS_VERSIONS_H
#include "kernels/device.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Each answers with a name such as "NCCL 2.28.9", or fails and answers why. Needs no GPU, and opens
 * no socket. */
bool cublas_version(char answer[DEVICE_MESSAGE_BYTES]);
bool nccl_version(char answer[DEVICE_MESSAGE_BYTES]);

#ifdef __cplusplus
}
#endif
#endif
