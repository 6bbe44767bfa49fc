#include "tools/twinroll/bench/bench.h"

#include <errno.h>

#include "tools/twinroll/bench/machine.h"
#include "tools/twinroll/bench/noise.h"
#include "tools/twinroll/bench/random_model.h"

static const double B_BOUND = 0.01;

const char *bench_part_name(Part part) {
    static const char *const NAMES[N_PARTS] = {"kernels", "prefill", "decode", "train", "step"};
    return NAMES[part];
}

static void choose(int *size, int fallback) {
    if (*size == 0) *size = fallback;
}

static void choose_sizes(Settings *settings, bool is_cpu, int n_ranks) {
    if (settings->bench.shape == SHAPE_AUTO)
        settings->bench.shape = is_cpu ? SHAPE_SMOLLM2_135M : SHAPE_QWEN3_4B;
    choose(&settings->bench.length, is_cpu ? 512 : 1024);
    choose(&settings->bench.batch, is_cpu ? 32 : 128);
    choose(&settings->bench.context, is_cpu ? 256 : 750);
    choose(&settings->bench.passes, is_cpu ? 16 : 150);
    choose(&settings->bench.groups, is_cpu ? n_ranks : 16);
    choose(&settings->bench.turns, is_cpu ? 4 : 35);
    choose(&settings->bench.updates, settings->bench.turns);
}

static void set_limits(Settings *settings, int n_sequences, int n_prompt_tokens,
                       int n_response_tokens) {
    settings->engine.rollout.max_episodes = n_sequences;
    settings->engine.rollout.max_prompt_tokens = n_prompt_tokens;
    settings->engine.rollout.max_response_tokens = n_response_tokens;
}

static bool size_step(Settings *settings, Error *err) {
    enum { MAX_TOKENS = 1 << 30 };
    int64_t n_episodes = (int64_t)settings->bench.groups * settings->engine.rollout.group;
    int64_t n_turns = n_episodes * settings->bench.turns;
    if (settings->bench.shared_tokens >= settings->bench.prompt_tokens)
        return error_set(err,
                         "bench.shared_tokens is %d, but must be below bench.prompt_tokens, %d",
                         settings->bench.shared_tokens, settings->bench.prompt_tokens);
    if (n_turns * (settings->bench.prompt_tokens + settings->bench.response_tokens) > MAX_TOKENS)
        return error_set(err, "the step has over %d tokens: lower bench.groups or bench.turns",
                         MAX_TOKENS);
    settings->engine.rollout.tasks = settings->bench.groups;
    settings->engine.rollout.max_turns = settings->bench.turns;
    settings->engine.update.minibatch_turns = (int)((n_turns - 1) / settings->bench.updates + 1);
    set_limits(settings, (int)MIN(settings->engine.rollout.max_episodes, n_episodes),
               settings->bench.prompt_tokens, settings->bench.response_tokens);
    return true;
}

static bool size_engine(Settings *settings, Part part, Error *err) {
    if (part == PART_STEP) return size_step(settings, err);
    settings->engine.update.kl = 0;
    if (part == PART_DECODE)
        set_limits(settings, settings->bench.batch, settings->bench.context + 1,
                   settings->bench.passes);
    else if (part == PART_KERNELS)
        set_limits(settings, 1, MAX(settings->bench.length, settings->bench.context), 1);
    else
        set_limits(settings, part == PART_TRAIN ? 1 : settings->bench.batch, settings->bench.length,
                   1);
    return true;
}

static bool load_random_model(Bench *bench, EngineUse use, Error *err) {
    Settings *settings = &bench->settings;
    const char *temporary = getenv("TMPDIR");
    if (!temporary || !*temporary) temporary = "/tmp";
    char *folder = path_join(temporary, "twinroll-bench-XXXXXX"),
         *no_model = settings->engine.policy.model;
    bool ok = mkdtemp(folder) || error_set(err, "cannot make a folder for random weights in %s: %s",
                                           temporary, strerror(errno));
    if (ok) {
        settings->engine.policy.model = folder;
        settings->engine.policy.chat.format = CHAT_CHATML;
        ok = random_model_write_compact(folder, BENCH_SHAPE_NAMES[settings->bench.shape], err) &&
             engine_create(&bench->engine, bench->device, &settings->engine, use, err);
        settings->engine.policy.model = no_model;
        path_remove(folder, &(Error){""});
    }
    free(folder);
    return ok;
}

/* While B is zero, the adapter changes nothing and A has no gradient. */
static void disturb_adapter(const Adapter *adapter) {
    const DecoderShape *shape = &adapter->decoder->shape;
    Device *device = adapter->decoder->device;
    Rng rng = {0};
    for (const Lora *lora = adapter->loras;
         lora < adapter->loras + (size_t)shape->n_layers * N_LINEARS; lora++) {
        size_t n = (size_t)lora->n_out * (size_t)lora->rank;
        float *host = NEW_ARRAY(float, n);
        noise_fill(host, DTYPE_F32, n, B_BOUND, &rng);
        device->upload(device, lora->b, host, n * sizeof *host);
        free(host);
    }
    adapter_commit(adapter);
}

static bool check_decode_fits(const Bench *bench, Error *err) {
    const SchedulerSizes *sizes = &bench->engine->plan.scheduler;
    int batch = bench->settings.bench.batch;
    int n_fit = MIN(sizes->batch_tokens, sizes->n_pages / bench->engine->decoder->n_positions);
    return batch <= n_fit ||
           error_set(err,
                     "bench.batch is %d, but a pass of %d tokens and KV pages for %d hold only %d "
                     "such sequences",
                     batch, sizes->batch_tokens, sizes->n_pages, n_fit);
}

/* The engine's errors speak of the rollout's limits, which the user did not set. */
static bool load_engine(Bench *bench, EngineUse use, Error *err) {
    static const char *const SOURCES[N_PARTS] = {
        [PART_KERNELS] = "bench.length and bench.context",
        [PART_PREFILL] = "bench.length",
        [PART_DECODE] = "bench.context and bench.passes",
        [PART_TRAIN] = "bench.length",
        [PART_STEP] = "bench.prompt_tokens and bench.response_tokens"};
    return (*bench->settings.engine.policy.model
                ? engine_create(&bench->engine, bench->device, &bench->settings.engine, use, err)
                : load_random_model(bench, use, err)) ||
           error_wrap(err, "%s, which takes its token limits from %s", bench_part_name(bench->part),
                      SOURCES[bench->part]);
}

bool bench_open(Bench *bench, Part part, Device *device, Cluster *cluster, const Settings *settings,
                Error *err) {
    *bench = (Bench){part, *settings, device, NULL, device->available_bytes(device)};
    if (*settings->engine.policy.model && settings->bench.shape != SHAPE_AUTO)
        return error_set(err, "give either model or bench.shape");
    if (*settings->bench.outputs && cluster)
        return error_set(err, "bench.outputs is for one rank only");
    choose_sizes(&bench->settings, device->caps.host_memory, cluster_size(cluster));
    EngineUse use = {.trains = part == PART_TRAIN || part == PART_STEP, .cluster = cluster};
    if (!size_engine(&bench->settings, part, err) || !load_engine(bench, use, err) ||
        (part == PART_DECODE && !check_decode_fits(bench, err)))
        return false;
    if (!*settings->engine.policy.lora_init) disturb_adapter(bench->engine->adapter);
    bench->engine->vocabulary.stop_ids.n = 0;
    machine_reset_resident_peak();
    return true;
}

void bench_close(Bench *bench) {
    engine_destroy(bench->engine);
    *bench = (Bench){0};
}

size_t bench_peak_bytes(const Bench *bench) {
    Device *device = bench->device;
    size_t n_ranks = 0, most = machine_resident_peak_bytes();
    if (!device->caps.host_memory) {
        size_t free_bytes = device->available_bytes(device);
        most = bench->free_bytes - MIN(bench->free_bytes, free_bytes);
    }
    size_t *all = cluster_collect(bench->engine->cluster, &most, 1, sizeof most, &n_ranks);
    for (size_t rank = 0; rank < n_ranks; rank++) most = MAX(most, all[rank]);
    free(all);
    return most;
}

void bench_add_tokens(const Bench *bench, Ids *ids, size_t number, int n) {
    size_t n_vocab = (size_t)tokenizer_size(bench->engine->vocabulary.tokenizer);
    Rng rng = {.key =
                   rng_derive(rng_derive((uint64_t)bench->settings.engine.seed, number), ids->n)};
    for (int i = 0; i < n; i++)
        VEC_PUSH(ids, (int32_t)(i ? rng_below(&rng, n_vocab) : number % n_vocab));
}
