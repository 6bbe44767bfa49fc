#include "tools/twinroll/bench/bench.h"

#include <errno.h>
#include <stdio.h>

#include "engine/model/formats/peft.h"
#include "tools/twinroll/bench/random_model.h"

static const double B_BOUND = 0.01;

const char *bench_part_name(Part part) {
    static const char *const NAMES[N_PARTS] = {"kernels", "prefill", "decode", "train", "step"};
    return NAMES[part];
}

static void choose(int *size, int fallback) {
    if (*size == 0) *size = fallback;
}

static void choose_sizes(Bench *bench, bool is_cpu, int n_ranks) {
    if (bench->sizes.shape == SHAPE_AUTO)
        bench->sizes.shape = is_cpu ? SHAPE_SMOLLM2_135M : SHAPE_QWEN3_4B;
    choose(&bench->sizes.length, is_cpu ? 512 : 1024);
    choose(&bench->sizes.batch, is_cpu ? 32 : 128);
    choose(&bench->sizes.context, is_cpu ? 256 : 750);
    choose(&bench->sizes.passes, is_cpu ? 16 : 150);
    choose(&bench->sizes.groups, is_cpu ? n_ranks : 16);
    choose(&bench->sizes.turns, is_cpu ? 4 : 35);
    choose(&bench->sizes.updates, bench->sizes.turns);
}

static void set_limits(Bench *bench, int n_sequences, int n_prompt_tokens, int n_response_tokens) {
    bench->options.rollout.max_episodes = n_sequences;
    bench->options.rollout.max_prompt_tokens = n_prompt_tokens;
    bench->options.rollout.max_response_tokens = n_response_tokens;
}

static bool size_step(Bench *bench, Error *err) {
    enum { MAX_TOKENS = 1 << 30 };
    int64_t n_episodes = (int64_t)bench->sizes.groups * bench->options.rollout.group;
    int64_t n_turns = n_episodes * bench->sizes.turns;
    if (bench->sizes.shared_tokens >= bench->sizes.prompt_tokens)
        return error_set(err,
                         "bench.shared_tokens is %d, but must be below bench.prompt_tokens, %d",
                         bench->sizes.shared_tokens, bench->sizes.prompt_tokens);
    if (n_turns * (bench->sizes.prompt_tokens + bench->sizes.response_tokens) > MAX_TOKENS)
        return error_set(err, "the step has over %d tokens: lower bench.groups or bench.turns",
                         MAX_TOKENS);
    bench->options.rollout.tasks = bench->sizes.groups;
    bench->options.rollout.max_turns = bench->sizes.turns;
    bench->options.update.minibatch_turns = (int)((n_turns - 1) / bench->sizes.updates + 1);
    set_limits(bench, (int)MIN(bench->options.rollout.max_episodes, n_episodes),
               bench->sizes.prompt_tokens, bench->sizes.response_tokens);
    return true;
}

static bool size_engine(Bench *bench, Error *err) {
    Part part = bench->part;
    if (part == PART_STEP) return size_step(bench, err);
    bench->options.update.kl = 0;
    if (part == PART_DECODE)
        set_limits(bench, bench->sizes.batch, bench->sizes.context + 1, bench->sizes.passes);
    else if (part == PART_KERNELS)
        set_limits(bench, 1, MAX(bench->sizes.length, bench->sizes.context), 1);
    else
        set_limits(bench, part == PART_TRAIN ? 1 : bench->sizes.batch, bench->sizes.length, 1);
    return true;
}

static bool load_random_model(Bench *bench, EngineUse use, Error *err) {
    const char *temporary = getenv("TMPDIR");
    if (!temporary || !*temporary) temporary = "/tmp";
    char *folder = path_join(temporary, "twinroll-bench-XXXXXX"),
         *no_model = bench->options.policy.model;
    bool ok = mkdtemp(folder) || error_set(err, "cannot make a folder for random weights in %s: %s",
                                           temporary, strerror(errno));
    if (ok) {
        bench->options.policy.model = folder;
        bench->options.policy.chat.format = CHAT_CHATML;
        ok = random_model_write(folder, BENCH_SHAPE_NAMES[bench->sizes.shape], true, err) &&
             engine_create(&bench->engine, bench->device, &bench->options, use, err);
        bench->options.policy.model = no_model;
        path_remove(folder, &(Error){""});
    }
    free(folder);
    return ok;
}

/* While B is zero, the adapter changes nothing and A has no gradient. */
static void disturb_adapter(const Adapter *adapter) {
    Device *device = adapter->decoder->device;
    Rng rng = {0};
    for (const Lora *lora = adapter->loras.items; lora <= &VEC_LAST(&adapter->loras); lora++) {
        size_t n = (size_t)lora->n_out * (size_t)lora->rank;
        AUTO_FREE float *host = NEW_ARRAY(float, n);
        noise_fill(host, DTYPE_F32, n, B_BOUND, &rng);
        device->upload(device, lora->b, host, n * sizeof *host);
    }
    adapter_commit(adapter);
}

static bool check_decode_fits(const Bench *bench, Error *err) {
    const SchedulerSizes *sizes = &bench->engine->plan.scheduler;
    int batch = bench->sizes.batch;
    int n_fit =
        MIN(sizes->batch_tokens, sizes->n_pages / bench->engine->policy.decoder->n_positions);
    if (sizes->n_slots) n_fit = MIN(n_fit, sizes->n_slots / USEFUL_SEQUENCE_SLOTS);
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
    return (*bench->options.policy.model
                ? engine_create(&bench->engine, bench->device, &bench->options, use, err)
                : load_random_model(bench, use, err)) ||
           error_wrap(err, "%s, which takes its token limits from %s", bench_part_name(bench->part),
                      SOURCES[bench->part]);
}

/* Forgets this process's peak so far, where the system allows. */
static void reset_resident_peak(void) {
    FILE *file = fopen("/proc/self/clear_refs", "we");
    if (!file) return;
    fputs("5", file); /* see proc(5) */
    fclose(file);
}

/* 0 if the system does not say. */
static size_t read_resident_peak(void) {
    FILE *file = fopen("/proc/self/status", "re");
    if (!file) return 0;
    const char *label = "VmHWM:";
    char line[256];
    size_t n_kib = 0;
    while (fgets(line, sizeof line, file))
        if (text_starts_with(line, label)) n_kib = strtoull(line + strlen(label), NULL, 10);
    fclose(file);
    return n_kib << 10;
}

bool bench_open(Bench *bench, Part part, Device *device, Cluster *cluster,
                const EngineOptions *options, const BenchOptions *sizes, Error *err) {
    *bench = (Bench){part, *options, *sizes, device, NULL, device->available_bytes(device)};
    if (*bench->options.policy.model && bench->sizes.shape != SHAPE_AUTO)
        return error_set(err, "give either model or bench.shape");
    if (*bench->sizes.outputs && cluster)
        return error_set(err, "bench.outputs is for one rank only");
    choose_sizes(bench, device->caps.host_memory, cluster_size(cluster));
    EngineUse use = {
        .samples = true, .trains = part == PART_TRAIN || part == PART_STEP, .cluster = cluster};
    if (!size_engine(bench, err) || !load_engine(bench, use, err) ||
        (part == PART_DECODE && !check_decode_fits(bench, err)))
        return false;
    if (bench->engine->policy.adapter && !*bench->options.policy.lora_init)
        disturb_adapter(bench->engine->policy.adapter);
    bench->engine->policy.vocabulary.stop_ids.n = 0;
    reset_resident_peak();
    return true;
}

void bench_close(Bench *bench) {
    engine_destroy(bench->engine);
    *bench = (Bench){0};
}

size_t bench_peak_bytes(const Bench *bench) {
    Device *device = bench->device;
    size_t n_ranks = 0, most = read_resident_peak();
    if (!device->caps.host_memory) {
        size_t free_bytes = device->available_bytes(device);
        most = bench->free_bytes - MIN(bench->free_bytes, free_bytes);
    }
    AUTO_FREE size_t *all =
        cluster_all_gather(bench->engine->cluster, &most, 1, sizeof most, &n_ranks);
    for (size_t rank = 0; rank < n_ranks; rank++) most = MAX(most, all[rank]);
    return most;
}

void bench_add_tokens(const Bench *bench, Ids *ids, size_t number, int n) {
    size_t n_vocab = (size_t)tokenizer_size(bench->engine->policy.vocabulary.tokenizer);
    Rng rng = {.key = rng_derive(rng_derive((uint64_t)bench->options.seed, number), ids->n)};
    for (int i = 0; i < n; i++)
        VEC_PUSH(ids, (int32_t)(i ? rng_below(&rng, n_vocab) : number % n_vocab));
}

/* Outputs */

#define ROWS_OF Bench
static const ConfigRow OUTPUT_ROWS[] = {
    NESTED_ROWS(options, ENGINE_ROWS), NESTED_ROWS(sizes, BENCH_ROWS), {0}};

bool outputs_open(Outputs *outputs, const Bench *bench, Error *err) {
    *outputs = (Outputs){.bench = bench};
    if (!*bench->sizes.outputs) return true;
    outputs->folder = path_join(bench->sizes.outputs, bench_part_name(bench->part));
    outputs->work = cJSON_CreateObject();
    cJSON_AddItemToObject(outputs->work, "settings", config_to_json(CONFIG_OF(OUTPUT_ROWS, bench)));
    cJSON_AddNumberToObject(outputs->work, "vocabulary",
                            tokenizer_size(bench->engine->policy.vocabulary.tokenizer));
    Heads heads = bench->engine->policy.decoder->shape.heads;
    cJSON_AddItemToObject(outputs->work, "heads",
                          cJSON_CreateIntArray((int[]){heads.n_query, heads.n_kv, heads.dim}, 3));
    DeltaHeads delta = bench->engine->policy.decoder->shape.delta_heads;
    cJSON_AddItemToObject(
        outputs->work, "delta_heads",
        cJSON_CreateIntArray((int[]){delta.n_value, delta.key_dim, delta.value_dim}, 3));
    cJSON_AddArrayToObject(outputs->work, "batches");
    const Adapter *adapter = bench->engine->policy.adapter;
    AUTO_FREE float *params = adapter ? adapter_download(adapter, adapter->params) : NULL;
    return folder_make(outputs->folder, err) &&
           (!adapter || peft_save(adapter, params, outputs->folder, err));
}

/* Of all weights, a copy of the whole gradient would count in the peak memory. So only the first
 * layer's is kept, which depends on the whole pass. */
static void keep_first_layer(Outputs *outputs, const Optimiser *optimiser) {
    Device *device = optimiser->decoder->device;
    size_t first = optimiser->decoder->blocks[0].vector_offsets[0];
    for (size_t i = 0; i < optimiser->parameters->list.n; i++) {
        const Parameter *parameter = &optimiser->parameters->list.items[i];
        if (!text_starts_with(parameter->tensor.name, "model.layers.0.")) continue;
        parameters_add(&outputs->kept, parameter->tensor, parameter->offset - first);
        outputs->kept.n_values = parameter->offset - first + tensor_count(&parameter->tensor);
    }
    outputs->gradient = NEW_ARRAY(float, outputs->kept.n_values);
    device->download(device, outputs->gradient, optimiser->grads + first,
                     outputs->kept.n_values * sizeof(float));
}

void outputs_keep_gradient(Outputs *outputs, const UpdateStats *stats) {
    if (!outputs->work || outputs->gradient) return;
    const Optimiser *optimiser = &outputs->bench->engine->optimiser;
    if (optimiser->adapter)
        outputs->gradient = adapter_download(optimiser->adapter, optimiser->grads);
    else
        keep_first_layer(outputs, optimiser);
    cJSON_AddNumberToObject(outputs->work, "loss", stats->loss / (double)stats->n_targets);
}

void outputs_add_batch(Outputs *outputs, const Examples *examples) {
    if (!outputs->work) return;
    cJSON *batch = cJSON_CreateArray();
    cJSON_AddItemToArray(cJSON_GetObjectItem(outputs->work, "batches"), batch);
    for (size_t i = 0; i < examples->n; i++) {
        const Example *example = &examples->items[i];
        const Ids *prompt = example->prompt, *ids = &example->response->ids;
        cJSON *json = json_add_object(batch);
        cJSON_AddItemToObject(json, "prompt", cJSON_CreateIntArray(prompt->items, (int)prompt->n));
        cJSON_AddItemToObject(json, "response", cJSON_CreateIntArray(ids->items, (int)ids->n));
        cJSON_AddItemToObject(
            json, "logprobs",
            cJSON_CreateFloatArray(example->response->logprobs.items, (int)ids->n));
        cJSON_AddNumberToObject(json, "advantage", example->advantage);
    }
}

bool outputs_write(const Outputs *outputs, Error *err) {
    if (!outputs->work) return true;
    const Adapter *adapter = outputs->bench->engine->policy.adapter;
    AUTO_FREE char *path = path_join(outputs->folder, "gradient.safetensors");
    AUTO_JSON cJSON *metadata = cJSON_CreateObject();
    return json_write_in(outputs->folder, "work.json", outputs->work, err) &&
           (!outputs->gradient || parameters_write(adapter ? &adapter->parameters : &outputs->kept,
                                                   outputs->gradient, path, metadata, err));
}

void outputs_close(Outputs *outputs) {
    free(outputs->gradient);
    parameters_free(&outputs->kept);
    cJSON_Delete(outputs->work);
    free(outputs->folder);
    *outputs = (Outputs){0};
}
