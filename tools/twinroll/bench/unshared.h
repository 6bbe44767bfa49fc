/* unshared.h: prefill, decode and training, each alone, on sequences that share nothing. Every rank
 * does the whole of the work. Each function needs a bench that was opened for its part. */
#ifndef BENCH_UNSHARED_H
#define BENCH_UNSHARED_H
#include "tools/twinroll/bench/bench.h"

/* A pass's worth of prompts of bench.length, and the likeliest token after each. */
bool bench_prefill(const Bench *bench, Timing *out, Error *err);
/* bench.passes greedy passes of bench.batch sequences, whose first bench.context are cached. */
bool bench_decode(const Bench *bench, Timing *out, Error *err);
/* A supervised update on a micro-batch's worth of sequences of bench.length. */
bool bench_train(const Bench *bench, Timing *out, Error *err);

#endif
