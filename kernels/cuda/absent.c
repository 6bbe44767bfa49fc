/* absent.c: stands for the back end in a build without CUDA. */
#include <stdio.h>

#include "kernels/device.h"

static void explain(char why[DEVICE_MESSAGE_BYTES]) {
    snprintf(why, DEVICE_MESSAGE_BYTES,
             "this build has no CUDA: install the CUDA Toolkit (12 or later) and build again");
}

bool cublas_version(char answer[DEVICE_MESSAGE_BYTES]) {
    explain(answer);
    return false;
}

Device *cuda_device_open(int index, char why[DEVICE_MESSAGE_BYTES]) {
    (void)index;
    explain(why);
    return NULL;
}

int cuda_device_count(void) { return 0; }
