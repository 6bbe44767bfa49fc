/* dtype.h: reads a checkpoint's numbers on the host. */
#ifndef KERNELS_DTYPE_H
#define KERNELS_DTYPE_H
#include <math.h>
#include <string.h>

#include "kernels/operands.h"

static inline float widen_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                 : exponent     ? (float)(1024 + fraction) * (float)(1 << exponent) * 0x1p-25f
                                : (float)fraction * 0x1p-24f;
    return bits >> 15 ? -size : size;
}

/* Element `index` of `values`, which need not be aligned. */
static inline float dtype_read(const void *values, Dtype dtype, size_t index) {
    uint32_t bits = 0;
    if (dtype == DTYPE_F32) {
        memcpy(&bits, (const char *)values + index * sizeof bits, sizeof bits);
    } else {
        uint16_t narrow = 0;
        memcpy(&narrow, (const char *)values + index * sizeof narrow, sizeof narrow);
        if (dtype == DTYPE_F16) return widen_half(narrow);
        bits = (uint32_t)narrow << 16;
    }
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

#endif
