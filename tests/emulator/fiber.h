/* fiber.h: stacks that take turns on one host thread. */
#ifndef TESTS_EMULATOR_FIBER_H
#define TESTS_EMULATOR_FIBER_H
#include <cstddef>

#if !defined(__x86_64__) || defined(EMULATOR_UCONTEXT)
#define FIBER_UCONTEXT
#include <ucontext.h>
#endif

namespace emulator {

/* A zeroed Fiber stands for the host thread's own stack. */
struct Fiber {
#ifdef FIBER_UCONTEXT
    ucontext_t context;
#else
    void *stack_pointer;
#endif
    void (*entry)();
    const void *stack;
    size_t stack_bytes;
};

/* Gives `fiber` a stack for the life of the process. `entry` must not return. */
void fiber_create(Fiber *fiber, void (*entry)());

/* Returns when another fiber switches back to `from`, the caller's. */
void fiber_switch(Fiber *from, Fiber *to);

/* `n_bytes`, a multiple of 64 KB, between two ranges that fault. Never released. */
char *map_guarded(size_t n_bytes);

} // namespace emulator
#endif
