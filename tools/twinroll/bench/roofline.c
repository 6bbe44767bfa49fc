#include "tools/twinroll/bench/roofline.h"

#include "engine/base/log.h"
#include "tools/twinroll/bench/random_model.h"

/* Costs */

double cost_count_pairs(int first, int end) { return (first + 1.0 + end) * (end - first) / 2; }

double cost_attention_flops(Heads heads, double n_pairs) {
    return 4 * n_pairs * heads_query_width(heads);
}

double cost_delta_rule_flops(DeltaHeads heads, double n_tokens) {
    return 6 * n_tokens * (double)delta_state_size(heads);
}

/* Multiply-adds with the layers' matrices, or with their adapters if `rank` is not 0. Only scored
 * tokens need the last feed-forward block. */
static double count_multiply_adds(const DecoderShape *shape, Load load, int rank) {
    double sum = 0;
    for (int b = 0; b < shape_count_blocks(shape); b++) {
        const BlockShape *block = shape_block(shape, b);
        double n_rows = b + 1 < shape_count_blocks(shape) ? load.n_tokens : load.n_scored;
        for (int l = 0; l < block->n_linears; l++) {
            double n_in = block->linears[l].n_in, n_out = linear_shape_n_out(&block->linears[l]);
            sum +=
                n_rows * (rank ? rank * (block->linears[l].n_parts * n_in + n_out) : n_in * n_out);
        }
    }
    return sum;
}

static double count_product_flops(const Decoder *decoder, Load load) {
    return 2 * (count_multiply_adds(&decoder->shape, load, 0) +
                load.n_scored * decoder->shape.n_vocab * decoder->shape.d_model);
}

static double count_adapter_flops(Model model, Load load) {
    return model.adapter ? 2 * count_multiply_adds(&model.decoder->shape, load, model.adapter->rank)
                         : 0;
}

/* Of attention and of the delta rule, in all layers, each times its factor. */
static double count_mixing_flops(const Decoder *decoder, Load load, double attention,
                                 double delta_rule) {
    const DecoderShape *shape = &decoder->shape;
    double flops = 0;
    for (int b = 0; b < shape_count_blocks(shape); b++) {
        CacheSize cache = shape_block(shape, b)->cache;
        if (cache.page_acts) flops += attention * cost_attention_flops(shape->heads, load.n_pairs);
        if (cache.state_floats)
            flops += delta_rule * cost_delta_rule_flops(shape->delta_heads, load.n_tokens);
    }
    return flops;
}

static double count_adapter_values(Model model) {
    return model.adapter ? (double)model.adapter->parameters.n_values : 0;
}

double cost_forward_flops(Model model, Load load) {
    return count_product_flops(model.decoder, load) +
           count_mixing_flops(model.decoder, load, 1, 1) + count_adapter_flops(model, load);
}

/* Going back, frozen weights need one product, and trained ones two. */
double cost_training_flops(Model model, Load load) {
    return cost_forward_flops(model, load) +
           (model.adapter ? 1 : 2) * count_product_flops(model.decoder, load) +
           count_mixing_flops(model.decoder, load, ATTENTION_BACKWARD_FACTOR, 2) +
           2 * count_adapter_flops(model, load);
}

double cost_weight_bytes(Model model) {
    const Decoder *decoder = model.decoder;
    Device *device = decoder->device;
    size_t n_bytes = device->matrix_bytes(device, &decoder->head);
    for (int b = 0; b < shape_count_blocks(&decoder->shape); b++)
        for (int l = 0; l < decoder->blocks[b].shape->n_linears; l++)
            n_bytes += device->matrix_bytes(device, &decoder->blocks[b].linears[l].weight);
    return (double)n_bytes + count_adapter_values(model) * (double)device->act_bytes;
}

/* A state is both read and written. */
double cost_cache_bytes(const Decoder *decoder, double n_tokens, double n_keys) {
    return n_keys * (double)decoder_page_bytes(decoder) +
           2 * n_tokens * (double)decoder_slot_bytes(decoder);
}

/* Timing */

enum { MAX_CALLS = 2000 };
static const double BRIEF_RUN_S = 0.05;

typedef struct {
    double seconds;
    PhaseTimes phases;
} TimedRun;

static bool time_run(TimedRun *run, const Work *work, int n_calls, Error *err) {
    Device *device = work->device;
    if (!device_finish(device, err)) return false;
    PhaseTimes before = device->queue.read_phases(device);
    cluster_barrier(work->cluster);
    double start_s = clock_seconds();
    for (int call = 0; call < n_calls; call++)
        if (!work->run(work->user, err)) return false;
    if (!device_finish(device, err)) return false;
    cluster_barrier(work->cluster);
    run->seconds = (clock_seconds() - start_s) / n_calls;
    run->phases = device->queue.read_phases(device);
    for (int phase = 0; phase < N_PHASES; phase++)
        run->phases.seconds[phase] = (run->phases.seconds[phase] - before.seconds[phase]) / n_calls;
    return true;
}

static int compare_runs(const void *left, const void *right) {
    const TimedRun *a = left, *b = right;
    return COMPARE(a->seconds, b->seconds);
}

static Cost add_costs(const Work *work) {
    size_t n_ranks = 0;
    Cost *all = cluster_all_gather(work->cluster, &work->cost, 1, sizeof *all, &n_ranks), sum = {0};
    for (const Cost *cost = all; cost < all + n_ranks; cost++)
        sum =
            (Cost){sum.n_tokens + cost->n_tokens, sum.flops + cost->flops, sum.bytes + cost->bytes};
    free(all);
    return sum;
}

static bool time_runs(Timing *out, const Work *work, int n_runs, int n_calls, Error *err) {
    AUTO_FREE TimedRun *runs = NEW_ARRAY(TimedRun, n_runs);
    bool ok = true;
    for (int r = 0; ok && r < n_runs; r++) ok = time_run(&runs[r], work, n_calls, err);
    if (ok) {
        qsort(runs, (size_t)n_runs, sizeof *runs, compare_runs);
        *out = (Timing){.cost = add_costs(work),
                        .seconds = runs[n_runs / 2].seconds,
                        .fastest_s = runs[0].seconds,
                        .slowest_s = runs[n_runs - 1].seconds,
                        .phases = runs[n_runs / 2].phases};
    }
    return ok;
}

bool timing_repeat(Timing *out, const Work *work, int n_runs, Error *err) {
    return time_runs(out, work, n_runs, 1, err);
}

bool timing_repeat_brief(Timing *out, const Work *work, int n_runs, Error *err) {
    TimedRun trial;
    if (!work->run(work->user, err) || !time_run(&trial, work, 1, err)) return false;
    int n_calls = (int)MIN(1 + BRIEF_RUN_S / trial.seconds, MAX_CALLS);
    cluster_broadcast(work->cluster, &n_calls, sizeof n_calls);
    return time_runs(out, work, n_runs, n_calls, err);
}

/* Ceilings */

/* A probe doubles its side until it is this large or this slow. */
enum { FIRST_SIDE = 64, MAX_PRODUCT_SIDE = 8192, MAX_ARRAY_SIDE = 32768, N_RUNS = 3 };
static const double SLOW_S = 0.01;

/* Square arrays. */
typedef struct {
    Arena arena;
    int side;
    Act *x, *y;
    Linear linear;
    float *norm;
} Probe;

typedef struct {
    Cost (*lay_out)(Probe *);
    bool (*run)(void *probe, Error *);
    int max_side;
} ProbeKind;

static Cost lay_out_product(Probe *probe) {
    int side = probe->side;
    probe->x = noise_acts(&probe->arena, side, side);
    probe->y = arena_acts(&probe->arena, side, side);
    /* A GPU's matrix of such a size is plain rows of bf16. */
    probe->linear.weight =
        (Matrix){side, side, DTYPE_BF16, noise_acts(&probe->arena, side, side), false};
    return (Cost){.flops = 2.0 * side * side * side};
}

static size_t count_array_bytes(const Probe *probe) {
    return (size_t)probe->side * (size_t)probe->side * probe->arena.device->act_bytes;
}

static Cost lay_out_array(Probe *probe) {
    probe->x = noise_acts(&probe->arena, probe->side, probe->side);
    probe->norm = ARENA_ARRAY(&probe->arena, float, 1);
    return (Cost){.bytes = (double)count_array_bytes(probe)};
}

static bool multiply(void *user, Error *err) {
    (void)err;
    const Probe *probe = user;
    Device *device = probe->arena.device;
    device->linear_forward(device, probe->y, NULL, probe->x, NULL, &probe->linear, NULL,
                           probe->side);
    return true;
}

static bool read_array(void *user, Error *err) {
    (void)err;
    const Probe *probe = user;
    Device *device = probe->arena.device;
    device->grad_norm(device, probe->norm, (const float *)probe->x,
                      count_array_bytes(probe) / sizeof(float));
    return true;
}

static bool clear_array(void *user, Error *err) {
    (void)err;
    const Probe *probe = user;
    probe->arena.device->zero(probe->arena.device, probe->x, count_array_bytes(probe));
    return true;
}

static bool time_probe(Timing *timing, Device *device, const ProbeKind *kind, int side,
                       Error *err) {
    Probe probe = {.arena = {.device = device}, .side = side};
    kind->lay_out(&probe);
    if (!arena_open(&probe.arena, probe.arena.n_used, "measuring its peak", err)) return false;
    Work work = {device, NULL, kind->run, &probe, kind->lay_out(&probe)};
    bool ok = timing_repeat_brief(timing, &work, N_RUNS, err);
    arena_close(&probe.arena);
    return ok;
}

/* Only the last size counts, since a cache holds the first ones. */
static bool raise_ceilings(Ceilings *ceilings, Device *device, const ProbeKind *kind, Error *err) {
    Timing timing = {0};
    for (int side = FIRST_SIDE; side <= kind->max_side && timing.seconds < SLOW_S; side *= 2)
        if (!time_probe(&timing, device, kind, side, err)) return false;
    ceilings->flops_per_s = MAX(ceilings->flops_per_s, timing.cost.flops / timing.fastest_s);
    ceilings->bytes_per_s = MAX(ceilings->bytes_per_s, timing.cost.bytes / timing.fastest_s);
    return true;
}

static bool measure_gpu(Ceilings *ceilings, Device *device, Error *err) {
    static const ProbeKind KINDS[] = {{lay_out_product, multiply, MAX_PRODUCT_SIDE},
                                      {lay_out_array, read_array, MAX_ARRAY_SIDE},
                                      {lay_out_array, clear_array, MAX_ARRAY_SIDE}};
    Workload least = {.max_tokens = 1, .max_context = 1, .max_width = 8, .heads = {1, 1, 64}};
    bool ok = device_reserve(device, &least, err);
    for (size_t k = 0; ok && k < COUNT_OF(KINDS); k++)
        ok = raise_ceilings(ceilings, device, &KINDS[k], err);
    return ok;
}

bool ceilings_measure(Ceilings *out, Device *device, Cluster *cluster, Error *err) {
    Ceilings own = {0};
    cluster_barrier(cluster);
    if (!device->caps.host_memory) {
        if (!measure_gpu(&own, device, err)) return false;
    } else if (!cpu_measure_ceilings(&own, device)) {
        return error_set(err, "no memory for the array that measures bandwidth");
    }
    float sums[] = {(float)own.flops_per_s, (float)own.bytes_per_s};
    cluster_all_reduce_floats(cluster, sums, COUNT_OF(sums));
    *out = (Ceilings){sums[0], sums[1]};
    return true;
}
