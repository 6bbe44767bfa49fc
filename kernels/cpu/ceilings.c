/* ceilings.c: measures the CPU's peak FLOP/s and memory bandwidth. */
#include <math.h>
#include <omp.h>
#include <string.h>
#include <unistd.h>
#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "kernels/cpu/cpu.h"

enum {
#ifdef __aarch64__
    N_CHAINS = 24, /* hide a latency of 6 cycles on four ports, and fit in 32 registers */
#else
    N_CHAINS = 12, /* likewise on two ports, and in 16 registers */
#endif
    N_ROUNDS = 1 << 20,
    N_STREAMS = 8, /* one alone leaves a core's prefetchers idle */
    N_TRIES = 8,   /* the best counts */
    MIN_ARRAY_BYTES = 256 << 20,
    MAX_ARRAY_BYTES = 1 << 30,
};

#define UNROLLED _Pragma("GCC unroll 24")

/* Defines a function that runs chains of `sum = UPDATE` on a factor `x`, and returns its FLOPs. The
 * volatile keeps the compiler from knowing the input or dropping the result. */
#define DEFINE_ARITHMETIC(name, Vector, flops_per_lane, UPDATE)                                    \
    static double name(void) {                                                                     \
        volatile Vector hidden = (Vector){0} + 0.5f;                                               \
        Vector x = hidden, sums[N_CHAINS];                                                         \
        UNROLLED for (int c = 0; c < N_CHAINS; c++) sums[c] = hidden;                              \
        for (int round = 0; round < N_ROUNDS; round++) {                                           \
            UNROLLED for (int c = 0; c < N_CHAINS; c++) {                                          \
                Vector sum = sums[c];                                                              \
                sums[c] = UPDATE;                                                                  \
            }                                                                                      \
        }                                                                                          \
        UNROLLED for (int c = 0; c < N_CHAINS; c++) hidden = sums[c];                              \
        return (double)N_ROUNDS * N_CHAINS * (flops_per_lane) * sizeof x / sizeof(float);          \
    }

/* Defines a function that reads N_STREAMS runs of `n_bytes` side by side. */
#define DEFINE_READ(name, Vector)                                                                  \
    static void name(const char *bytes, size_t n_bytes) {                                          \
        for (size_t at = 0; at < n_bytes; at += sizeof(Vector)) {                                  \
            UNROLLED for (size_t s = 0; s < N_STREAMS; s++) {                                      \
                (void)*(Vector const volatile *)(bytes + s * n_bytes + at);                        \
            }                                                                                      \
        }                                                                                          \
    }

typedef float Four __attribute__((vector_size(16)));

/* clang-format off */
DEFINE_ARITHMETIC(multiply_portable, Four, 2, sum * x + x)
DEFINE_READ(read_portable, Four)
#ifdef __x86_64__
__attribute__((target("avx2,fma"))) DEFINE_ARITHMETIC(multiply_avx2, __m256, 2, _mm256_fmadd_ps(sum, x, x))
__attribute__((target("avx2"))) DEFINE_READ(read_avx2, __m256)
__attribute__((target("avx512f"))) DEFINE_ARITHMETIC(multiply_avx512, __m512, 2, _mm512_fmadd_ps(sum, x, x))
__attribute__((target("avx512f"))) DEFINE_READ(read_avx512, __m512)
__attribute__((target("avx512f,avx512bf16"))) DEFINE_ARITHMETIC(multiply_bf16, __m512, 4, _mm512_dpbf16_ps(sum, (__m512bh)x, (__m512bh)x))
#elif defined(__aarch64__)
DEFINE_ARITHMETIC(multiply_neon, float32x4_t, 2, vfmaq_f32(sum, x, x))
#endif

typedef double Arithmetic(void);
/* clang-format on */
typedef void Read(const char *bytes, size_t n_bytes);

static double time_arithmetic(Arithmetic *run, int n_threads) {
    double best = 0;
    for (int try = 0; try < N_TRIES; try++) {
        double flops = 0, start_s = omp_get_wtime();
#pragma omp parallel num_threads(n_threads) reduction(+ : flops)
        flops += run();
        best = fmax(best, flops / (omp_get_wtime() - start_s));
    }
    return best;
}

static size_t choose_array_bytes(void) {
    long cache_bytes = sysconf(_SC_LEVEL3_CACHE_SIZE);
    size_t n_bytes = max_size(MIN_ARRAY_BYTES, cache_bytes > 0 ? 8 * (size_t)cache_bytes : 0);
    return n_bytes < MAX_ARRAY_BYTES ? n_bytes : MAX_ARRAY_BYTES;
}

/* Each thread first writes its own share, which puts that on its own NUMA node. */
static double time_reads(Read *run, Device *device) {
    int n_threads = cpu_of(device)->n_threads;
    /* An odd number of lines, so that the streams fall into different sets of a cache. */
    size_t n_lines = choose_array_bytes() / n_threads / N_STREAMS / CACHE_LINE_BYTES | 1;
    size_t share_bytes = n_lines * CACHE_LINE_BYTES * N_STREAMS;
    char *array = device->alloc(device, share_bytes * n_threads);
    if (!array) return 0;
#pragma omp parallel for num_threads(n_threads) schedule(static)
    for (int t = 0; t < n_threads; t++) memset(array + t * share_bytes, 1, share_bytes);
    double best = 0;
    for (int try = 0; try < N_TRIES; try++) {
        double start_s = omp_get_wtime();
#pragma omp parallel for num_threads(n_threads) schedule(static)
        for (int t = 0; t < n_threads; t++) run(array + t * share_bytes, share_bytes / N_STREAMS);
        best = fmax(best, (double)share_bytes * n_threads / (omp_get_wtime() - start_s));
    }
    device->release(device, array);
    return best;
}

bool cpu_measure_ceilings(Ceilings *out, Device *device) {
    const CpuDevice *cpu = cpu_of(device);
    Arithmetic *multiply = multiply_portable;
    Read *read_array = read_portable;
    double bf16_flops_per_s = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        multiply = multiply_avx2, read_array = read_avx2;
    if (__builtin_cpu_supports("avx512f")) multiply = multiply_avx512, read_array = read_avx512;
    if (cpu->rounds_weights) bf16_flops_per_s = time_arithmetic(multiply_bf16, cpu->n_threads);
#elif defined(__aarch64__)
    multiply = multiply_neon;
#endif
    out->flops_per_s = fmax(bf16_flops_per_s, time_arithmetic(multiply, cpu->n_threads));
    out->bytes_per_s = time_reads(read_array, device);
    return out->bytes_per_s > 0;
}
