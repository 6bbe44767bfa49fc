/* nccl_absent.c: stands for nccl.cu in a build without CUDA, or without NCCL's header. */
#include <stdio.h>
#include <string.h>

#include "kernels/reducer.h"

static void explain(char why[DEVICE_MESSAGE_BYTES]) {
    snprintf(why, DEVICE_MESSAGE_BYTES,
             "this build has no NCCL, which ranks on GPUs need: install it beside the CUDA Toolkit "
             "(or give CMake -DNCCL_INCLUDE_DIR=FOLDER) and build again");
}

bool nccl_version(char answer[DEVICE_MESSAGE_BYTES]) {
    explain(answer);
    return false;
}

bool nccl_make_id(char id[NCCL_ID_BYTES], char why[DEVICE_MESSAGE_BYTES]) {
    memset(id, 0, NCCL_ID_BYTES);
    explain(why);
    return false;
}

Reducer *nccl_reducer_open(Device *cuda, const char id[NCCL_ID_BYTES], int rank, int n_ranks,
                           char why[DEVICE_MESSAGE_BYTES]) {
    (void)cuda, (void)id, (void)rank, (void)n_ranks;
    explain(why);
    return NULL;
}
