/* outputs.h: what a part computed, for a peer to repeat and check. It goes to the part's folder in
 * bench.outputs: work.json, the adapter as it was at the start, and gradient.safetensors. Where
 * that setting is empty, these functions do nothing. */
#ifndef BENCH_OUTPUTS_H
#define BENCH_OUTPUTS_H
#include "tools/twinroll/bench/bench.h"

/* All zeros is closed. */
typedef struct {
    const Bench *bench;
    char *folder;
    cJSON *work;
    float *gradient;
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
