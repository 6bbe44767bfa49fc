/* block.h: runs the threads of one block as fibers, and lets them meet.
 *
 * A warp runs alone until all its threads wait at a barrier or have returned; then another, drawn
 * at random, takes over. Warps therefore drift as far apart as the barriers allow, which is what
 * exposes a missing one. */
#ifndef TESTS_EMULATOR_BLOCK_H
#define TESTS_EMULATOR_BLOCK_H
#include <cstdint>
#include <functional>
#include <random>
#include <vector_types.h>

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace emulator {

constexpr int LANES = 32, MAX_BLOCK_THREADS = 1024;
constexpr uint32_t ALL_LANES = 0xffffffffU;

/* Prints the message, with the kernel, block and thread if one is running, and aborts. */
[[noreturn]] void fault(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Calls `body` once for each thread of blockDim. The caller sets blockIdx and gridDim. */
void block_run(const char *kernel_name, const std::function<void()> &body, std::mt19937 &random);

/* The running thread's place in its block, with x varying fastest. */
int block_thread();

/* Which call in the source a thread waits at. */
struct Site {
    const char *name;
    int line;
};

/* Waits for every thread that has not returned. Counts those whose `vote` is set, and the rest. */
struct Votes {
    int n_for, n_against;
};
Votes block_barrier(Site site, bool vote);

/* Gets each lane's operands, or null for a lane that takes no part, and writes their results. */
using WarpOperation = void (*)(void *const operands[LANES]);

/* Waits for the lanes of `mask` that have not returned; `operation` then runs once for them all. */
void warp_meet(Site site, uint32_t mask, WarpOperation operation, void *operands);

} // namespace emulator
#endif
