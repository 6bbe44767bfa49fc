/* bench.h: the benchmark's parts, each on an engine that is sized for it. docs/throughput.md
 * describes their work, and the bench.* settings give its sizes. */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H
#include "engine/train/engine.h"
#include "tools/twinroll/bench/options.h"
#include "tools/twinroll/bench/roofline.h"

typedef enum { PART_KERNELS, PART_PREFILL, PART_DECODE, PART_TRAIN, PART_STEP, N_PARTS } Part;

const char *bench_part_name(Part part);

/* All zeros is closed. It must not move while it is open. */
typedef struct {
    Part part;
    EngineOptions options; /* with the limits that the part needs; strings are borrowed */
    BenchOptions sizes;    /* with every one chosen */
    Device *device;
    Engine *engine;
    size_t free_bytes; /* of the device, before the engine */
} Bench;

/* Checks the sizes, and loads the model or, if none is named, random weights. A new adapter gets a
 * random B, and no token ends a response. Borrows `device`, `cluster` and the options' strings. The
 * caller closes the bench, also after a failure. */
bool bench_open(Bench *bench, Part part, Device *device, Cluster *cluster,
                const EngineOptions *options, const BenchOptions *sizes, Error *err);
void bench_close(Bench *bench);

/* The most of any rank since the model was loaded. On the CPU it is the process's resident memory,
 * and on a GPU what has been taken since bench_open. */
size_t bench_peak_bytes(const Bench *bench);

/* Appends `n` random tokens. Runs with near `number`s differ in their first. */
void bench_add_tokens(const Bench *bench, Ids *ids, size_t number, int n);

/* The parts. Each needs a bench that was opened for it. */

typedef struct {
    char name[40];
    Timing timing;
    double shared; /* the part of separate sequences' FLOPs, or in decoding bytes, that is saved */
} KernelResult;

typedef VEC(KernelResult) KernelResults;

/* Times single operations at the model's shapes, and appends to `out`. */
bool bench_kernels(const Bench *bench, KernelResults *out, Error *err);

/* These three run on sequences that share nothing, and every rank does the whole of the work. */

/* A pass's worth of prompts of bench.length, and the likeliest token after each. */
bool bench_prefill(const Bench *bench, Timing *out, Error *err);
/* bench.passes greedy passes of bench.batch sequences, whose first bench.context are cached. */
bool bench_decode(const Bench *bench, Timing *out, Error *err);
/* A supervised update on a micro-batch's worth of sequences of bench.length. */
bool bench_train(const Bench *bench, Timing *out, Error *err);

/* Of all ranks. The timing's tokens are those of every turn's prompt and response. */
typedef struct {
    Timing timing;
    size_t n_computed_tokens; /* that sampling put through the model */
    UpdateStats updates;
} StepResult;

/* One data-parallel step of GRPO on random prompts and seeded rewards: rollouts, advantages, the
 * reference pass and the updates. There is no environment, memory or validation, and how much work
 * it is depends on no number that the device computes. */
bool bench_step(const Bench *bench, StepResult *out, Error *err);

/* What a part computed, for a peer to repeat and check. It goes to the part's folder in
 * bench.outputs: work.json, any adapter as it was at the start, and gradient.safetensors. Where
 * that setting is empty, these functions do nothing. All zeros is closed. */
typedef struct {
    const Bench *bench;
    char *folder;
    cJSON *work;
    float *gradient;
    Parameters kept; /* its layout, if all weights are trained */
} Outputs;

/* Before any update. The caller closes the outputs, also after a failure. */
bool outputs_open(Outputs *outputs, const Bench *bench, Error *err);
/* Between update_accumulate and update_apply. Only the first call counts. */
void outputs_keep_gradient(Outputs *outputs, const UpdateStats *stats);
/* The examples of an update, or the sequences of a sampling part. */
void outputs_add_batch(Outputs *outputs, const Examples *examples);
bool outputs_write(const Outputs *outputs, Error *err);
void outputs_close(Outputs *outputs);

#endif
