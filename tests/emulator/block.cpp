#include "tests/emulator/block.h"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/emulator/fiber.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace emulator {
namespace {

struct Thread {
    Fiber fiber;
    uint3 index;
    Site site;     /* where it waits */
    uint32_t mask; /* of its warp operation */
    WarpOperation operation;
    void *operands;
};

/* Sets of lanes. One that is alive and neither runnable nor meeting waits at the barrier. */
struct Warp {
    uint32_t alive, runnable, meeting;
    bool descending; /* the order in which its lanes take turns */
};

struct Block {
    const char *kernel_name; /* null between blocks */
    const std::function<void()> *body;
    std::mt19937 *random;
    int n_warps, n_alive, current;
    Site barrier_site;
    Votes votes, last_votes;
    Warp warps[MAX_BLOCK_THREADS / LANES];
};

Block block;
Thread threads[MAX_BLOCK_THREADS];
Fiber host;

int lowest(uint32_t lanes) { return __builtin_ctz(lanes); }

bool same_site(Site a, Site b) {
    return a.line == b.line && (a.name == b.name || strcmp(a.name, b.name) == 0);
}

[[noreturn]] void report_deadlock() {
    for (int w = 0; w < block.n_warps; w++) {
        const Warp &warp = block.warps[w];
        if (!warp.meeting) continue;
        const Thread *lanes = threads + ptrdiff_t{w} * LANES;
        const Thread &waiter = lanes[lowest(warp.meeting)];
        int absent = lowest(warp.alive & ~warp.meeting ? warp.alive & ~warp.meeting : warp.alive);
        fault("deadlock in warp %d: lane %d waits at %s (line %d), and lane %d at %s (line %d)", w,
              lowest(warp.meeting), waiter.site.name, waiter.site.line, absent,
              lanes[absent].site.name, lanes[absent].site.line);
    }
    fault("deadlock");
}

int draw_runnable_warp() {
    int candidates[MAX_BLOCK_THREADS / LANES], n_candidates = 0;
    for (int w = 0; w < block.n_warps; w++)
        if (block.warps[w].runnable) candidates[n_candidates++] = w;
    if (n_candidates == 0) report_deadlock();
    return candidates[(*block.random)() % n_candidates];
}

void resume_warp(Fiber *from, int w) {
    const Warp &warp = block.warps[w];
    int lane = warp.descending ? LANES - 1 - __builtin_clz(warp.runnable) : lowest(warp.runnable);
    block.current = w * LANES + lane;
    threadIdx = threads[block.current].index;
    fiber_switch(from, &threads[block.current].fiber);
}

/* Passes control on, within the warp if it can go on. */
void yield() {
    int w = block.current / LANES;
    resume_warp(&threads[block.current].fiber, block.warps[w].runnable ? w : draw_runnable_warp());
}

void open_barrier_if_full() {
    if (block.votes.n_for + block.votes.n_against < block.n_alive) return;
    block.last_votes = block.votes;
    block.votes = {};
    for (int w = 0; w < block.n_warps; w++) block.warps[w].runnable = block.warps[w].alive;
}

/* Runs the operation that `lane` of the current warp waits at, if all its partners have come. */
void operate_if_met(int lane) {
    Warp &warp = block.warps[block.current / LANES];
    const Thread *lanes = threads + ptrdiff_t{block.current / LANES} * LANES;
    const Thread &self = lanes[lane];
    uint32_t members = self.mask & warp.alive;
    if (members & ~warp.meeting) return;

    void *operands[LANES] = {};
    for (uint32_t rest = members; rest; rest &= rest - 1) {
        const Thread &other = lanes[lowest(rest)];
        if (other.operation != self.operation || other.mask != self.mask ||
            !same_site(other.site, self.site))
            fault("divergence: lane %d is at %s (line %d, mask %#x), and lane %d at %s (line %d, "
                  "mask %#x)",
                  lane, self.site.name, self.site.line, self.mask, lowest(rest), other.site.name,
                  other.site.line, other.mask);
        operands[lowest(rest)] = other.operands;
    }
    self.operation(operands);
    warp.meeting &= ~members;
    warp.runnable |= members;
}

void retire_thread() {
    Warp &warp = block.warps[block.current / LANES];
    uint32_t self = 1U << (block.current % LANES);
    warp.alive &= ~self;
    warp.runnable &= ~self;
    if (--block.n_alive == 0) {
        fiber_switch(&threads[block.current].fiber, &host);
        return;
    }
    /* Others may have been waiting for this thread alone. */
    for (uint32_t rest = warp.meeting; rest; rest &= (rest - 1) & warp.meeting)
        operate_if_met(lowest(rest));
    open_barrier_if_full();
    yield();
}

/* A fiber serves the same thread number of every block. */
void serve_blocks() {
    for (;;) {
        (*block.body)();
        retire_thread();
    }
}

} // namespace

void fault(const char *format, ...) {
    fputs("CUDA emulator: ", stderr);
    if (block.kernel_name)
        fprintf(stderr, "%s, block (%u, %u, %u), thread %d: ", block.kernel_name, blockIdx.x,
                blockIdx.y, blockIdx.z, block.current);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    abort();
}

void block_run(const char *kernel_name, const std::function<void()> &body, std::mt19937 &random) {
    if (block.kernel_name) fault("%s was launched before this kernel ended", kernel_name);
    block = {};
    block.kernel_name = kernel_name;
    block.body = &body;
    block.random = &random;
    for (unsigned z = 0; z < blockDim.z; z++)
        for (unsigned y = 0; y < blockDim.y; y++)
            for (unsigned x = 0; x < blockDim.x; x++) {
                int i = block.n_alive++;
                if (!threads[i].fiber.entry) fiber_create(&threads[i].fiber, serve_blocks);
                threads[i].index = {x, y, z};
                block.warps[i / LANES].alive |= 1U << (i % LANES);
            }
    block.n_warps = (block.n_alive + LANES - 1) / LANES;
    for (int w = 0; w < block.n_warps; w++) {
        block.warps[w].runnable = block.warps[w].alive;
        block.warps[w].descending = random() & 1;
    }
    resume_warp(&host, draw_runnable_warp());
    block.kernel_name = nullptr;
}

int block_thread() { return block.current; }

Votes block_barrier(Site site, bool vote) {
    if (block.votes.n_for + block.votes.n_against == 0) block.barrier_site = site;
    if (!same_site(site, block.barrier_site))
        fault("divergence: this thread is at %s (line %d), and another at %s (line %d)", site.name,
              site.line, block.barrier_site.name, block.barrier_site.line);
    (vote ? block.votes.n_for : block.votes.n_against)++;
    Thread &self = threads[block.current];
    Warp &warp = block.warps[block.current / LANES];
    self.site = site;
    warp.runnable &= ~(1U << (block.current % LANES));
    /* The last warp to arrive has no head start once the barrier opens. */
    bool warp_has_arrived = warp.runnable == 0;
    open_barrier_if_full();
    resume_warp(&self.fiber, warp_has_arrived ? draw_runnable_warp() : block.current / LANES);
    return block.last_votes;
}

void warp_meet(Site site, uint32_t mask, WarpOperation operation, void *operands) {
    int lane = block.current % LANES;
    if (!(mask >> lane & 1))
        fault("%s (line %d) has a mask without its lane", site.name, site.line);
    Thread &self = threads[block.current];
    self.site = site;
    self.mask = mask;
    self.operation = operation;
    self.operands = operands;
    Warp &warp = block.warps[block.current / LANES];
    warp.runnable &= ~(1U << lane);
    warp.meeting |= 1U << lane;
    operate_if_met(lane);
    yield();
}

} // namespace emulator
