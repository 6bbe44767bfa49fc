#include "tests/emulator/fiber.h"

#include <sanitizer/common_interface_defs.h>
#include <sys/mman.h>

#include "tests/emulator/block.h"

#ifndef FIBER_UCONTEXT
/* swapcontext makes a system call for the signal mask, which would be most of a kernel's time.
 * This saves only what the System V ABI has a callee preserve. */
extern "C" void emulator_swap_stacks(void **save, void *resume);
asm(R"(
    .pushsection .text
    .globl emulator_swap_stacks
    .type emulator_swap_stacks, @function
emulator_swap_stacks:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .size emulator_swap_stacks, . - emulator_swap_stacks
    .popsection
)");
#endif

namespace emulator {
namespace {

constexpr size_t GUARD_BYTES = size_t{64} << 10, STACK_BYTES = size_t{256} << 10;

Fiber *departed, *arrived;

/* AddressSanitizer must be told of each change of stack. It answers with the bounds of the stack
 * just left, which is how the host's become known. */
void announce_departure([[maybe_unused]] void **fake_stack) {
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_start_switch_fiber(fake_stack, arrived->stack, arrived->stack_bytes);
#endif
}

void announce_arrival([[maybe_unused]] void *fake_stack) {
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(fake_stack, &departed->stack, &departed->stack_bytes);
#endif
}

void enter_fiber() {
    announce_arrival(nullptr);
    arrived->entry();
}

} // namespace

char *map_guarded(size_t n_bytes) {
    void *range =
        mmap(nullptr, n_bytes + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (range == MAP_FAILED) fault("cannot map %zu bytes", n_bytes);
    char *usable = static_cast<char *>(range) + GUARD_BYTES;
    if (mprotect(usable, n_bytes, PROT_READ | PROT_WRITE) != 0)
        fault("cannot commit %zu bytes", n_bytes);
    return usable;
}

void fiber_create(Fiber *fiber, void (*entry)()) {
    /* Stacks whose tops were a whole number of pages apart would share a few cache sets. */
    static size_t n_created;
    size_t stagger_bytes = n_created++ % 32 * 704;

    char *stack = map_guarded(STACK_BYTES);
    fiber->entry = entry;
    fiber->stack = stack;
    fiber->stack_bytes = STACK_BYTES - stagger_bytes;
#ifdef FIBER_UCONTEXT
    if (getcontext(&fiber->context) != 0) fault("getcontext failed");
    fiber->context.uc_stack.ss_sp = stack;
    fiber->context.uc_stack.ss_size = fiber->stack_bytes;
    makecontext(&fiber->context, enter_fiber, 0);
#else
    /* Six registers, where to return to, and a null caller, which leaves the ABI's alignment. */
    void **frame = reinterpret_cast<void **>(stack + fiber->stack_bytes) - 8;
    frame[6] = reinterpret_cast<void *>(enter_fiber);
    fiber->stack_pointer = static_cast<void *>(frame);
#endif
}

void fiber_switch(Fiber *from, Fiber *to) {
    if (from == to) return;
    departed = from;
    arrived = to;
    void *fake_stack = nullptr;
    announce_departure(&fake_stack);
#ifdef FIBER_UCONTEXT
    if (swapcontext(&from->context, &to->context) != 0) fault("swapcontext failed");
#else
    emulator_swap_stacks(&from->stack_pointer, to->stack_pointer);
#endif
    announce_arrival(fake_stack);
}

} // namespace emulator
