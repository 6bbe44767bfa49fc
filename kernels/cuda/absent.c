/* absent.c: stands for the back end in a build without CUDA. */
#include <stdio.h>
#include <string.h>

#include "kernels/reducer.h"

Device *cuda_device_open(int index, char why[DEVICE_MESSAGE_BYTES]) {
    (void)index;
    snprintf(why, DEVICE_MESSAGE_BYTES,
             "this build has no CUDA: install the CUDA Toolkit (12 or later) and build again");
    return NULL;
}

int cuda_device_count(void) { return 0; }

bool nccl_make_id(char id[NCCL_ID_BYTES], char why[DEVICE_MESSAGE_BYTES]) {
    memset(id, 0, NCCL_ID_BYTES);
    return cuda_device_open(0, why);
}

Reducer *nccl_reducer_open(Device *cuda, const char id[NCCL_ID_BYTES], int rank, int n_ranks,
                           char why[DEVICE_MESSAGE_BYTES]) {
    (void)cuda, (void)id, (void)rank, (void)n_ranks;
    cuda_device_open(0, why);
    return NULL;
}
