/* intrinsics.cuh: everything in the kernels that only nvcc can compile. The tests' emulator
 * defines the same names for a host compiler, so no other file uses <<<>>>, `extern __shared__`
 * or inline PTX.
 *
 * In the layouts below, g = lane / 4 and t = lane % 4. A register holds two bf16 values, the one
 * with the lower index in its low half. All 32 lanes make each matrix call together. */
#ifndef KERNELS_CUDA_INTRINSICS_CUH
#define KERNELS_CUDA_INTRINSICS_CUH
#include <cuda_bf16.h>
#include <cuda_runtime.h>
#include <stdint.h>

#ifdef __CUDACC__

/* A failure shows in cudaGetLastError. Put a kernel<A, B> in parentheses. */
#define LAUNCH(kernel, grid, block, shared_bytes, stream, ...)                                     \
    kernel<<<grid, block, shared_bytes, stream>>>(__VA_ARGS__)

/* Declares `Type *const name`, the start of the launch's `shared_bytes`. Once in a kernel. */
#define DYNAMIC_SHARED(Type, name)                                                                 \
    extern __shared__ __align__(128) unsigned char dynamic_shared_bytes[];                         \
    Type *const name = reinterpret_cast<Type *>(dynamic_shared_bytes)

/* c [16, 8] += a [16, 16] b [16, 8].
 * a[0] = (g, 2t..), a[1] = (g + 8, 2t..), a[2] = (g, 2t + 8..), a[3] = (g + 8, 2t + 8..);
 * b0 = (2t.., g), b1 = (2t + 8.., g); c[0], c[1] = (g, 2t..); c[2], c[3] = (g + 8, 2t..). */
static __device__ __forceinline__ void mma_16x8x16(float (&c)[4], const uint32_t (&a)[4],
                                                   uint32_t b0, uint32_t b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

static __device__ __forceinline__ uint32_t shared_address(const void *shared) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

/* Loads four 8 x 8 matrices from shared memory. Lanes 8j to 8j + 7 give the 16-byte rows of matrix
 * j, and out[j] gets its (g, 2t..). */
static __device__ __forceinline__ void ldmatrix_x4(uint32_t (&out)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
}

/* The same, but out[j] gets (2t.., g). */
static __device__ __forceinline__ void ldmatrix_x4_trans(uint32_t (&out)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
}

/* Starts to copy 16 aligned bytes, or to write zeros without reading `global` if not `valid`. */
static __device__ __forceinline__ void cp_async_16(void *shared, const void *global, bool valid) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(shared)), "l"(__cvta_generic_to_global(global)),
                   "r"(valid ? 16 : 0)
                 : "memory");
}

/* Closes a group of this thread's copies; it may be empty. */
static __device__ __forceinline__ void cp_async_commit() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits for all but this thread's newest N_PENDING groups. Other threads see the bytes only after
 * a barrier that follows. */
template <int N_PENDING> static __device__ __forceinline__ void cp_async_wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(N_PENDING) : "memory");
}

/* 2^x in one instruction, to 2 ulp; exactly 0 at -infinity. */
static __device__ __forceinline__ float fast_exp2(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

#endif
#endif
