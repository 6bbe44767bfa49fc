#include "tools/twinroll/bench/options.h"

const char *const BENCH_SHAPE_NAMES[] = {[SHAPE_AUTO] = "auto",
                                         [SHAPE_TINY] = "tiny",
                                         [SHAPE_TINY_HYBRID] = "tiny-hybrid",
                                         [SHAPE_SMOLLM2_135M] = "smollm2-135m",
                                         [SHAPE_SMOLLM2_360M] = "smollm2-360m",
                                         [SHAPE_QWEN3_0_6B] = "qwen3-0.6b",
                                         [SHAPE_QWEN3_1_7B] = "qwen3-1.7b",
                                         [SHAPE_QWEN3_4B] = "qwen3-4b",
                                         [SHAPE_QWEN2_5_7B] = "qwen2.5-7b",
                                         [SHAPE_QWEN3_5_0_8B] = "qwen3.5-0.8b",
                                         [SHAPE_QWEN3_5_4B] = "qwen3.5-4b",
                                         NULL};

#define ROWS_OF BenchOptions
const ConfigRow BENCH_ROWS[] = {
    CHOICE_ROW(shape, "bench.shape", SHAPE_AUTO, BENCH_SHAPE_NAMES, 0,
               "For bench with no model: the shape of random weights. auto takes smollm2-135m "
               "on the CPU and qwen3-4b on CUDA."),
    INTEGER_ROW(repeats, "bench.repeats", 3, 1, 100, 0,
                "Timed runs after the warm-up, of which the median counts. The step runs once."),
    INTEGER_ROW(length, "bench.length", 0, 0, 100000, 0,
                "Tokens in a sequence of kernels, prefill and train. 0 takes 512 on the CPU and"
                " 1024 on CUDA."),
    NUMBER_ROW(scored, "bench.scored", 0.25, 0, 1, 0,
               "The share of each sequence, at its end, that train scores."),
    INTEGER_ROW(batch, "bench.batch", 0, 0, 4096, 0,
                "Sequences in decode. 0 takes 32 on the CPU and 128 on CUDA."),
    INTEGER_ROW(context, "bench.context", 0, 0, 100000, 0,
                "Tokens that each has when decode starts. 0 takes 256 on the CPU and 750 on "
                "CUDA."),
    INTEGER_ROW(passes, "bench.passes", 0, 0, 100000, 0,
                "Passes in decode. 0 takes 16 on the CPU and 150 on CUDA."),
    INTEGER_ROW(groups, "bench.groups", 0, 0, 4096, 0,
                "Groups in the step, of rollout.group episodes. 0 takes one for each rank on "
                "the CPU, and 16 on CUDA."),
    INTEGER_ROW(turns, "bench.turns", 0, 0, 10000, 0,
                "Turns in each episode of the step. 0 takes 4 on the CPU and 35 on CUDA."),
    INTEGER_ROW(prompt_tokens, "bench.prompt_tokens", 750, 1, 100000, 0,
                "Tokens in each prompt of the step."),
    INTEGER_ROW(shared_tokens, "bench.shared_tokens", 200, 0, 100000, 0,
                "Those of them, at the start, that are common to the group."),
    INTEGER_ROW(response_tokens, "bench.response_tokens", 150, 1, 100000, 0,
                "Tokens sampled in each turn of the step."),
    INTEGER_ROW(updates, "bench.updates", 0, 0, 1000000, 0,
                "The most updates in the step. 0 takes bench.turns."),
    PATH_ROW(outputs, "bench.outputs", "", 0,
             "A folder for each part's tokens, adapter, log-probabilities and first "
             "gradient, for a peer to check."),
    {0},
};
