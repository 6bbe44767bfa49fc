/* step.h: a whole step of GRPO on made-up episodes, through the sampler, the advantages, the trees,
 * the reference pass and the optimiser. Prompts are random tokens, rewards are seeded, and there is
 * no environment, memory or validation. How much work it is depends on no number that the device
 * computes. */
#ifndef BENCH_STEP_H
#define BENCH_STEP_H
#include "tools/twinroll/bench/bench.h"

/* Of all ranks. The timing's tokens are those of every turn's prompt and response. */
typedef struct {
    Timing timing;
    size_t n_computed_tokens; /* that sampling put through the model */
    UpdateStats updates;
} StepResult;

/* Runs it once, on a bench that was opened for PART_STEP. Groups are dealt to the ranks. */
bool bench_step(const Bench *bench, StepResult *out, Error *err);

#endif
