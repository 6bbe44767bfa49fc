/* cuda_language.h: what our kernels use of nvcc and kernels/cuda/intrinsics.cuh, for a host
 * compiler. The build includes it ahead of each .cu file. */
#ifndef TESTS_EMULATOR_CUDA_LANGUAGE_H
#define TESTS_EMULATOR_CUDA_LANGUAGE_H

/* One block runs at a time, so its threads can share a static. */
#define __shared__ static
#define __launch_bounds__(...)

#include <cstring>
#include <cuda_bf16.h>
#include <cuda_runtime.h>
#include <math.h>
#include <utility>

#include "tests/emulator/block.h"
#include "tests/emulator/launch.h"
#include "tests/emulator/shared_memory.h"
#include "tests/emulator/warp.h"

/* Code size is compile time here, and inlining a kernel's helpers gains little. */
#undef __forceinline__
#define __forceinline__ inline

/* A last parameter that tells calls apart, so that lanes at different ones are caught. */
#define CALLER_LINE int line = __builtin_LINE()

namespace emulator {

template <typename To, typename From> To copy_bits(const From &from) {
    To to{};
    memcpy(static_cast<void *>(&to), &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

inline int lane() { return block_thread() % LANES; }

/* `source` counts from the start of the caller's `width` lanes; outside them, it keeps `value`. */
template <typename T> T shuffle_within(Site site, uint32_t mask, T value, int source, int width) {
    static_assert(sizeof value <= sizeof(uint64_t));
    int source_lane = source >= 0 && source < width ? lane() / width * width + source : lane();
    return copy_bits<T>(warp_shuffle(site, mask, copy_bits<uint64_t>(value), source_lane));
}

/* Keeps a parameter out of template deduction, so that it converts as for an overload. */
template <typename T> using Same = std::common_type_t<T>;

} // namespace emulator

/* kernels/cuda/intrinsics.cuh */

#define LAUNCH(kernel, grid, block, shared_bytes, stream, ...)                                     \
    emulator::launcher(#kernel, kernel, grid, block, shared_bytes, stream)(__VA_ARGS__)
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration */
#define DYNAMIC_SHARED(Type, name) Type *const name = static_cast<Type *>(emulator::shared_start())

inline void mma_16x8x16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                        CALLER_LINE) {
    emulator::warp_mma(line, c, a, b0, b1);
}
inline void ldmatrix_x4(uint32_t (&out)[4], const void *row, CALLER_LINE) {
    emulator::warp_ldmatrix(line, out, row, false);
}
inline void ldmatrix_x4_trans(uint32_t (&out)[4], const void *row, CALLER_LINE) {
    emulator::warp_ldmatrix(line, out, row, true);
}
inline void cp_async_16(void *shared, const void *global, bool valid) {
    emulator::async_copy(shared, global, valid);
}
inline void cp_async_commit() { emulator::async_commit(); }
template <int N_PENDING> void cp_async_wait() { emulator::async_wait(N_PENDING); }
inline float fast_exp2(float x) { return x < -126.0f ? 0.0f : exp2f(x); }

/* Barriers, votes and shuffles */

constexpr int warpSize = emulator::LANES;

inline void __syncthreads(CALLER_LINE) { emulator::block_barrier({__func__, line}, false); }
inline int __syncthreads_count(int vote, CALLER_LINE) {
    return emulator::block_barrier({__func__, line}, vote).n_for;
}
inline int __syncthreads_or(int vote, CALLER_LINE) {
    return emulator::block_barrier({__func__, line}, vote).n_for > 0;
}
inline void __syncwarp(unsigned mask = emulator::ALL_LANES, CALLER_LINE) {
    emulator::warp_ballot({__func__, line}, mask, false);
}
inline void __threadfence() {}

inline unsigned __ballot_sync(unsigned mask, int vote, CALLER_LINE) {
    return emulator::warp_ballot({__func__, line}, mask, vote);
}

template <typename T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize, CALLER_LINE) {
    return emulator::shuffle_within({__func__, line}, mask, value, source & (width - 1), width);
}
template <typename T>
T __shfl_up_sync(unsigned mask, T value, int delta, int width = warpSize, CALLER_LINE) {
    int source = emulator::lane() % width - delta;
    return emulator::shuffle_within({__func__, line}, mask, value, source, width);
}
template <typename T>
T __shfl_down_sync(unsigned mask, T value, int delta, int width = warpSize, CALLER_LINE) {
    int source = emulator::lane() % width + delta;
    return emulator::shuffle_within({__func__, line}, mask, value, source, width);
}
template <typename T> T __shfl_xor_sync(unsigned mask, T value, int flipped_bits, CALLER_LINE) {
    int source = emulator::lane() ^ flipped_bits;
    return emulator::shuffle_within({__func__, line}, mask, value, source, warpSize);
}

/* Arithmetic. The fast forms are as exact as the slow ones here. */

template <typename A, typename B> std::common_type_t<A, B> min(A a, B b) {
    if constexpr (std::is_floating_point_v<A>) return fmin(a, b);
    return b < a ? b : a;
}
template <typename A, typename B> std::common_type_t<A, B> max(A a, B b) {
    if constexpr (std::is_floating_point_v<A>) return fmax(a, b);
    return a < b ? b : a;
}

/* Macros, because the C library declares these names and does not export them. */
#define __expf(x) expf(x)
#define __log2f(x) log2f(x)

inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }
inline float __fdividef(float x, float y) { return x / y; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline float __uint_as_float(unsigned x) { return emulator::copy_bits<float>(x); }
inline unsigned __float_as_uint(float x) { return emulator::copy_bits<unsigned>(x); }

/* Memory */

template <typename T> T __ldg(const T *address) { return *address; }
/* Fibers change only at barriers and warp operations, so every update is atomic. */
template <typename T> T atomicAdd(T *address, emulator::Same<T> value) {
    return std::exchange(*address, *address + value);
}

#undef CALLER_LINE
#endif
