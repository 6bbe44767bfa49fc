/* options.h: the sizes of the benchmark's parts. */
#ifndef BENCH_OPTIONS_H
#define BENCH_OPTIONS_H
#include "engine/config/config.h"

typedef enum {
    SHAPE_AUTO,
    SHAPE_TINY,
    SHAPE_TINY_HYBRID,
    SHAPE_SMOLLM2_135M,
    SHAPE_SMOLLM2_360M,
    SHAPE_QWEN3_0_6B,
    SHAPE_QWEN3_1_7B,
    SHAPE_QWEN3_4B,
    SHAPE_QWEN2_5_7B,
    SHAPE_QWEN3_5_0_8B,
    SHAPE_QWEN3_5_4B,
} BenchShape;
extern const char *const BENCH_SHAPE_NAMES[];

typedef struct {
    BenchShape shape;
    int repeats, length;
    double scored;
    int batch, context, passes, groups, turns, prompt_tokens, shared_tokens;
    int response_tokens, updates;
    char *outputs;
} BenchOptions;

extern const ConfigRow BENCH_ROWS[];

#endif
