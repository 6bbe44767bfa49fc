/* absent.c: stands for the back end in a build without CUDA. */
#include <stdio.h>

#include "kernels/device.h"

Device *cuda_device_open(int index, char why[DEVICE_MESSAGE_BYTES]) {
    (void)index;
    snprintf(why, DEVICE_MESSAGE_BYTES,
             "this build has no CUDA: install the CUDA Toolkit (12 or later) and build again");
    return NULL;
}

int cuda_device_count(void) { return 0; }
