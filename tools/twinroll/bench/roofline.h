/* roofline.h: the FLOPs and bytes that work needs, the time that it takes on all ranks at once, and
 * the machine's ceilings. What is computed twice counts once, and a multiply-add is two FLOPs. */
#ifndef BENCH_ROOFLINE_H
#define BENCH_ROOFLINE_H
#include "engine/cluster/cluster.h"
#include "engine/model/adapter.h"

typedef struct {
    double n_tokens, flops, bytes;
} Cost;

/* What goes through a model. */
typedef struct {
    double n_tokens;
    double n_pairs;  /* of a query and a key that it attends to */
    double n_scored; /* tokens that need logits */
} Load;

/* Attention's backward pass has five products, where the forward pass has two. */
#define ATTENTION_BACKWARD_FACTOR 2.5

/* The pairs of a sequence's tokens from `first` to before `end`. */
double cost_count_pairs(int first, int end);
/* Of one layer, going forward. */
double cost_attention_flops(Heads heads, double n_pairs);

/* Likewise of the delta rule, by its recurrent form. Going back it has twice as many. */
double cost_delta_rule_flops(DeltaHeads heads, double n_tokens);

double cost_forward_flops(Model model, Load load);
/* Forward and backward. With no adapter, all weights are trained. */
double cost_training_flops(Model model, Load load);
/* Read by any one pass: the layers, the adapter and the head. */
double cost_weight_bytes(Model model);
/* Of the caches, in decoding `n_tokens` that attend to `n_keys` in all. */
double cost_cache_bytes(const Decoder *decoder, double n_tokens, double n_keys);

typedef struct {
    Device *device;
    Cluster *cluster;
    bool (*run)(void *user, Error *err);
    void *user;
    Cost cost; /* of one run, on this rank */
} Work;

typedef struct {
    Cost cost;                   /* of one run, on all ranks together */
    double seconds;              /* of the median run, until the last rank has finished */
    double fastest_s, slowest_s; /* of any run */
    PhaseTimes phases;           /* of the median run, on this rank */
} Timing;

/* The caller warms up first. */
bool timing_repeat(Timing *out, const Work *work, int n_runs, Error *err);
/* For work too brief to time alone. Warms up, and queues it many times in each run. */
bool timing_repeat_brief(Timing *out, const Work *work, int n_runs, Error *err);

/* All ranks measure at once, and get the sum. A GPU's are those of a large cuBLAS product, and of
 * the faster of reading and of clearing a large array. */
bool ceilings_measure(Ceilings *out, Device *device, Cluster *cluster, Error *err);

#endif
