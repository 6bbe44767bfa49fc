#include "engine/model/rounding.h"

#include "kernels/dtype.h"

static inline uint32_t bits_of(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Drops the lowest `n` bits, to the nearest and with ties to even. */
static inline uint32_t drop_bits(uint32_t bits, int n) {
    return (bits + (1U << (n - 1)) - 1 + (bits >> n & 1)) >> n;
}

static inline uint32_t narrow_to_half(float value) {
    uint32_t sign = bits_of(value) >> 16 & 0x8000;
    float size = fabsf(value);
    if (!(size < 0x1p16f)) return sign | 0x7c00;
    /* Subnormal halves are as far apart as the floats above 0.5, so that sum does the rounding. */
    if (size < 0x1p-14f) return sign | (bits_of(size + 0.5f) - bits_of(0.5f));
    return sign | drop_bits(bits_of(size) - ((127 - 15) << 23), 13);
}

static inline uint32_t encode(float value, Dtype dtype) {
    return dtype == DTYPE_BF16  ? drop_bits(bits_of(value), 16)
           : dtype == DTYPE_F16 ? narrow_to_half(value)
                                : bits_of(value);
}

static inline void store(char *out, Dtype dtype, size_t index, uint32_t bits) {
    uint16_t narrow = (uint16_t)bits;
    if (dtype == DTYPE_F32)
        memcpy(out + index * sizeof bits, &bits, sizeof bits);
    else
        memcpy(out + index * sizeof narrow, &narrow, sizeof narrow);
}

void rounding_add(Rounding *rounding, void *out, Dtype out_dtype, const void *old, Dtype old_dtype,
                  const float *update, size_t n) {
    Rounding sums = *rounding; /* a copy that `out` cannot alias stays in registers */
    for (size_t i = 0; i < n; i++) {
        float before = dtype_read(old, old_dtype, i), change = update[i];
        uint32_t bits = encode(before + change, out_dtype);
        store(out, out_dtype, i, bits);
        float after = dtype_read(&bits, out_dtype, 0), error = (after - before) - change;
        sums.overflowed |= !isfinite(error);
        if (change == 0) continue;
        sums.n_updated++;
        sums.n_unchanged += bits == encode(before, out_dtype);
        sums.update_squares += change * change;
        sums.error_squares += error * error;
    }
    *rounding = sums;
}

double rounding_unchanged(const Rounding *rounding) {
    return rounding->n_updated ? (double)rounding->n_unchanged / (double)rounding->n_updated : 0;
}

double rounding_error(const Rounding *rounding) {
    return rounding->update_squares > 0 ? sqrt(rounding->error_squares / rounding->update_squares)
                                        : 0;
}
