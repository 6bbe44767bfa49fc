/* vectors.cuh: wide, aligned accesses to bf16 and fp32 arrays, as floats in registers. */
#ifndef KERNELS_CUDA_VECTORS_CUH
#define KERNELS_CUDA_VECTORS_CUH
#include "kernels/cuda/context.cuh"

/* The bf16 values in 16 bytes. Every width is a multiple of it. */
constexpr int VECTOR = 8;

/* Loads and stores take an N of 4 or 8. Index it only in unrolled loops, or it moves from registers
 * to memory. */
template <int N> struct Floats {
    float values[N];
    __device__ float &operator[](int i) { return values[i]; }
    __device__ float operator[](int i) const { return values[i]; }
};
using Vector = Floats<VECTOR>;

static __device__ __forceinline__ void widen_pair(float *pair, uint32_t bits) {
    pair[0] = __uint_as_float(bits << 16);
    pair[1] = __uint_as_float(bits & 0xffff0000U);
}

static __device__ __forceinline__ uint32_t narrow_pair(const float *pair) {
    __nv_bfloat162_raw raw = __floats2bfloat162_rn(pair[0], pair[1]);
    return raw.x | uint32_t{raw.y} << 16;
}

template <int N = VECTOR>
static __device__ __forceinline__ Floats<N> load_floats(const bf16 *from) {
    Floats<N> x;
    if constexpr (N == 8) {
        uint4 bits = *reinterpret_cast<const uint4 *>(from);
        widen_pair(x.values, bits.x);
        widen_pair(x.values + 2, bits.y);
        widen_pair(x.values + 4, bits.z);
        widen_pair(x.values + 6, bits.w);
    } else {
        uint2 bits = *reinterpret_cast<const uint2 *>(from);
        widen_pair(x.values, bits.x);
        widen_pair(x.values + 2, bits.y);
    }
    return x;
}

template <int N> static __device__ __forceinline__ void store_floats(bf16 *to, const Floats<N> &x) {
    uint32_t first = narrow_pair(x.values), second = narrow_pair(x.values + 2);
    if constexpr (N == 8)
        *reinterpret_cast<uint4 *>(to) =
            make_uint4(first, second, narrow_pair(x.values + 4), narrow_pair(x.values + 6));
    else
        *reinterpret_cast<uint2 *>(to) = make_uint2(first, second);
}

template <int N = VECTOR>
static __device__ __forceinline__ Floats<N> load_floats(const float *from) {
    Floats<N> x;
#pragma unroll
    for (int i = 0; i < N; i += 4) {
        float4 quad = *reinterpret_cast<const float4 *>(from + i);
        x[i] = quad.x;
        x[i + 1] = quad.y;
        x[i + 2] = quad.z;
        x[i + 3] = quad.w;
    }
    return x;
}

template <int N>
static __device__ __forceinline__ void store_floats(float *to, const Floats<N> &x) {
#pragma unroll
    for (int i = 0; i < N; i += 4)
        *reinterpret_cast<float4 *>(to + i) = make_float4(x[i], x[i + 1], x[i + 2], x[i + 3]);
}

template <int N> static __device__ __forceinline__ Floats<N> operator+(Floats<N> a, Floats<N> b) {
#pragma unroll
    for (int i = 0; i < N; i++) a[i] += b[i];
    return a;
}

template <int N> static __device__ __forceinline__ Floats<N> operator*(Floats<N> a, Floats<N> b) {
#pragma unroll
    for (int i = 0; i < N; i++) a[i] *= b[i];
    return a;
}

template <int N> static __device__ __forceinline__ Floats<N> operator+(Floats<N> a, float b) {
#pragma unroll
    for (int i = 0; i < N; i++) a[i] += b;
    return a;
}

template <int N> static __device__ __forceinline__ Floats<N> operator*(Floats<N> a, float b) {
#pragma unroll
    for (int i = 0; i < N; i++) a[i] *= b;
    return a;
}

template <int N> static __device__ __forceinline__ float total(Floats<N> a) {
    float sum = a[0];
#pragma unroll
    for (int i = 1; i < N; i++) sum += a[i];
    return sum;
}

/* The exact form would take about as long as the memory traffic. */
static __device__ __forceinline__ float sigmoid(float x) {
    return __fdividef(1.0f, 1.0f + __expf(-x));
}

static __device__ __forceinline__ Vector sigmoid(Vector x) {
#pragma unroll
    for (int i = 0; i < VECTOR; i++) x[i] = sigmoid(x[i]);
    return x;
}

/* The derivative of x sigmoid(x). */
static __device__ __forceinline__ Vector silu_slope(Vector x) {
    Vector sig = sigmoid(x);
    return sig * (x * (sig * -1.0f + 1.0f) + 1.0f);
}

#endif
