/* nccl_version.h: which NCCL the ranks of a job would load. */
#ifndef KERNELS_NCCL_VERSION_H
#define KERNELS_NCCL_VERSION_H
#include "kernels/device.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Answers with a name such as "NCCL 2.28.9", or fails and answers why. Needs no GPU, and opens no
 * socket. */
bool nccl_version(char answer[DEVICE_MESSAGE_BYTES]);

#ifdef __cplusplus
}
#endif
#endif
