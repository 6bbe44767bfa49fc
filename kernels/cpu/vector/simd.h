/* simd.h: vectors of floats in the instruction set that this file is being compiled for.
 *
 * Vec takes C's arithmetic operators. The build defines ISA_AVX512, ISA_AVX2, ISA_NEON or none,
 * and ISA() gives each build of a function its own name. */
#ifndef KERNELS_CPU_VECTOR_SIMD_H
#define KERNELS_CPU_VECTOR_SIMD_H
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* A tile of TILE_ROWS by TILE_VECTORS sums, and the operands of one step, fill the registers.
 * FMA_BY_LANE says that a multiply-add can take a factor from any lane of a register. */
#if defined(ISA_AVX512)
#include <immintrin.h>
#define ISA(name) cpu_##name##_avx512
enum { LANES = 16, TILE_ROWS = 8, TILE_VECTORS = 3, FMA_BY_LANE = 0 };
#elif defined(ISA_AVX2)
#include <immintrin.h>
#define ISA(name) cpu_##name##_avx2
enum { LANES = 8, TILE_ROWS = 5, TILE_VECTORS = 2, FMA_BY_LANE = 0 };
#elif defined(ISA_NEON)
#include <arm_neon.h>
#define ISA(name) cpu_##name##_neon
/* Of 32 registers, 20 hold sums, 5 each row's factors, and 4 a cache line of the other operand. */
enum { LANES = 4, TILE_ROWS = 5, TILE_VECTORS = 4, FMA_BY_LANE = 1 };
#else
#define ISA(name) cpu_##name##_portable
enum { LANES = 4, TILE_ROWS = 4, TILE_VECTORS = 2, FMA_BY_LANE = 0 };
#endif

#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

/* Hides a pointer's history from the optimiser, whose savings in a hot loop would cost registers.
 */
#define OPAQUE(pointer) __asm__ volatile("" : "+r"(pointer))

typedef float Vec __attribute__((vector_size(LANES * sizeof(float))));
typedef uint32_t VecBits __attribute__((vector_size(sizeof(Vec))));
typedef int32_t VecMask __attribute__((vector_size(sizeof(Vec)))); /* what comparisons give */

ALWAYS_INLINE Vec vec_of(float x) { return x - (Vec){0}; }

ALWAYS_INLINE Vec vec_load(const void *from) {
#if defined(ISA_NEON)
    /* GCC 12 does a memcpy in integer registers if the lanes are then used one by one. */
    typedef Vec Unaligned __attribute__((aligned(1), may_alias));
    return *(const Unaligned *)from;
#else
    Vec v;
    memcpy(&v, from, sizeof v);
    return v;
#endif
}

ALWAYS_INLINE void vec_store(float *to, Vec v) { memcpy(to, &v, sizeof v); }

ALWAYS_INLINE Vec vec_select(VecMask mask, Vec yes, Vec no) {
    return (Vec)((mask & (VecMask)yes) | (~mask & (VecMask)no));
}

ALWAYS_INLINE VecMask lanes_below(int n) {
    static const int32_t INDICES[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (VecMask)vec_load(INDICES) < n;
}

/* `v`, with `filler` in lanes from `n` on. */
ALWAYS_INLINE Vec vec_keep(Vec v, int n, float filler) {
    return __builtin_expect(n >= LANES, 1) ? v : vec_select(lanes_below(n), v, vec_of(filler));
}

/* Each instruction set defines:
 *   vec_fma(a, b, c)       a b + c
 *   vec_max, vec_min       which give their second operand if either is NaN
 *   vec_any_less(a, b)     whether a < b in some lane
 *   vec_zip(out, a, b)     two vectors a[0], b[0], a[1], b[1], ...
 *   load_part(from, n)     the first 0 < n < LANES floats, and then zeros
 *   store_part(to, v, n)   likewise
 *   vec_load_8n(from, n)   has no branch, but may read on to the next multiple of 8 */
#if defined(ISA_AVX512)

ALWAYS_INLINE Vec vec_fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
ALWAYS_INLINE Vec vec_max(Vec a, Vec b) { return _mm512_max_ps(a, b); }
ALWAYS_INLINE Vec vec_min(Vec a, Vec b) { return _mm512_min_ps(a, b); }
ALWAYS_INLINE int vec_any_less(Vec a, Vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }

ALWAYS_INLINE void vec_zip(Vec out[2], Vec a, Vec b) {
    VecMask low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    out[0] = _mm512_permutex2var_ps(a, (__m512i)low, b);
    out[1] = _mm512_permutex2var_ps(a, (__m512i)(low + 8), b);
}

ALWAYS_INLINE __mmask16 first_lanes(int n) { return (1U << (n < LANES ? n : LANES)) - 1; }

ALWAYS_INLINE Vec vec_load_8n(const float *from, int n) {
    return _mm512_maskz_loadu_ps(first_lanes(n), from);
}

ALWAYS_INLINE Vec load_part(const float *from, int n) { return vec_load_8n(from, n); }

ALWAYS_INLINE void store_part(float *to, Vec v, int n) {
    _mm512_mask_storeu_ps(to, first_lanes(n), v);
}

#else
#if defined(ISA_AVX2)

ALWAYS_INLINE Vec vec_fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
ALWAYS_INLINE Vec vec_max(Vec a, Vec b) { return _mm256_max_ps(a, b); }
ALWAYS_INLINE Vec vec_min(Vec a, Vec b) { return _mm256_min_ps(a, b); }
ALWAYS_INLINE int vec_any_less(Vec a, Vec b) { return _mm256_movemask_ps((Vec)(a < b)); }

ALWAYS_INLINE void vec_zip(Vec out[2], Vec a, Vec b) {
    Vec low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
    out[0] = _mm256_permute2f128_ps(low, high, 0x20);
    out[1] = _mm256_permute2f128_ps(low, high, 0x31);
}

ALWAYS_INLINE Vec load_part(const float *from, int n) {
    return _mm256_maskload_ps(from, (__m256i)lanes_below(n));
}

ALWAYS_INLINE void store_part(float *to, Vec v, int n) {
    _mm256_maskstore_ps(to, (__m256i)lanes_below(n), v);
}

#else

/* NEON's own maxima and minima treat NaN otherwise. */
ALWAYS_INLINE Vec vec_max(Vec a, Vec b) { return vec_select(a > b, a, b); }
ALWAYS_INLINE Vec vec_min(Vec a, Vec b) { return vec_select(a < b, a, b); }

ALWAYS_INLINE Vec load_part(const float *from, int n) {
    return (Vec){from[0], n > 1 ? from[1] : 0, n > 2 ? from[2] : 0, 0};
}

ALWAYS_INLINE void store_part(float *to, Vec v, int n) {
    UNROLLED for (int i = 0; i < LANES - 1; i++) if (i < n) to[i] = v[i];
}

#if defined(ISA_NEON)

ALWAYS_INLINE Vec vec_fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
ALWAYS_INLINE int vec_any_less(Vec a, Vec b) { return vmaxvq_u32(vcltq_f32(a, b)) != 0; }

ALWAYS_INLINE void vec_zip(Vec out[2], Vec a, Vec b) {
    out[0] = vzip1q_f32(a, b);
    out[1] = vzip2q_f32(a, b);
}

#else

ALWAYS_INLINE Vec vec_fma(Vec a, Vec b, Vec c) { return a * b + c; }

ALWAYS_INLINE int vec_any_less(Vec a, Vec b) {
    VecMask less = a < b;
    return less[0] | less[1] | less[2] | less[3];
}

ALWAYS_INLINE void vec_zip(Vec out[2], Vec a, Vec b) {
    out[0] = (Vec){a[0], b[0], a[1], b[1]};
    out[1] = (Vec){a[2], b[2], a[3], b[3]};
}

#endif
#endif

ALWAYS_INLINE Vec vec_load_8n(const float *from, int n) {
    (void)n;
    return vec_load(from);
}

#endif

/* The first n >= 1 floats, or as many as fit, and then zeros. */
ALWAYS_INLINE Vec vec_load_n(const float *from, int n) {
    return __builtin_expect(n >= LANES, 1) ? vec_load(from) : load_part(from, n);
}

ALWAYS_INLINE void vec_store_n(float *to, Vec v, int n) {
    if (__builtin_expect(n >= LANES, 1))
        vec_store(to, v);
    else
        store_part(to, v, n);
}

ALWAYS_INLINE float vec_sum(Vec v) {
    UNROLLED for (int width = LANES; width > 1; width /= 2) {
        Vec halves[2];
        vec_zip(halves, v, v);
        v = halves[0] + halves[1];
    }
    return v[0];
}

ALWAYS_INLINE float vec_largest(Vec v) {
    UNROLLED for (int width = LANES; width > 1; width /= 2) {
        Vec halves[2];
        vec_zip(halves, v, v);
        v = vec_max(halves[0], halves[1]);
    }
    return v[0];
}

#if defined(ISA_AVX2)
/* Half the shuffles of the general way, since only the last round crosses 128-bit halves. */
ALWAYS_INLINE void vec_transpose(Vec square[LANES]) {
    Vec pairs[LANES], quads[LANES];
    UNROLLED for (int i = 0; i < LANES; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(square[i], square[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(square[i], square[i + 1]);
    }
    UNROLLED for (int i = 0; i < LANES; i += 2) {
        int first = i / 4 * 4 + i / 2 % 2;
        quads[i] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0x44);
        quads[i + 1] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0xee);
    }
    UNROLLED for (int i = 0; i < LANES / 2; i++) {
        square[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        square[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}
#else
ALWAYS_INLINE void vec_transpose(Vec square[LANES]) {
    UNROLLED for (int width = LANES; width > 1; width /= 2) {
        Vec zipped[LANES];
        UNROLLED for (size_t i = 0; i < LANES / 2; i++)
            vec_zip(&zipped[2 * i], square[i], square[i + LANES / 2]);
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = zipped[i];
    }
}
#endif

/* The bf16 in the low (0) or high (1) half of each 32-bit word. */
ALWAYS_INLINE Vec vec_widen(const void *words, int half) {
    VecBits bits = (VecBits)vec_load(words);
    return (Vec)(half ? bits & 0xffff0000U : bits << 16);
}

#endif
