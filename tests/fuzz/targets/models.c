/* Weights, models' and adapters' configs, and checkpoints. What is accepted is also run. */
#include <math.h>

#include "engine/base/checksums.h"
#include "engine/model/embedder.h"
#include "engine/model/formats/peft.h"
#include "engine/model/pass.h"
#include "engine/run/checkpoint.h"
#include "tests/fuzz/sandbox.h"
#include "tests/fuzz/targets/memories.h"

enum { N_TOKENS = 2 };

#define WEIGHT_FILES                                                                               \
    "model.safetensors", "model.safetensors.index.json", "a.safetensors", "b.safetensors"

static Device *device(void) {
    static Device *cpu;
    char why[DEVICE_MESSAGE_BYTES];
    if (!cpu) cpu = cpu_device_open((CpuOptions){.n_threads = 1, .isa = "portable"}, why);
    REQUIRE(cpu);
    return cpu;
}

static bool read_tensor(Safetensors *files, const char *name, int n_rows, int n_columns,
                        Error *err) {
    Tensor tensor;
    if (!safetensors_get(files, &tensor, name, n_rows, n_columns, err)) return false;
    /* No sanitizer sees the end of a mapped file, but all of its data is alike. */
    float *values = NEW_ARRAY(float, tensor_count(&tensor));
    tensor_to_floats(values, &tensor, tensor_count(&tensor));
    REQUIRE(values[0] > 0 && values[0] == values[tensor_count(&tensor) - 1]);
    free(values);
    return true;
}

static bool read_safetensors(const Input *input, Error *err) {
    static const char *const FILES[] = {WEIGHT_FILES, NULL};
    Safetensors *files = NULL;
    bool ok = safetensors_open_model(&files, sandbox_fill("safetensors", input, FILES), err) &&
              read_tensor(files, "matrix", 2, 3, err) && read_tensor(files, "vector", 0, 4, err);
    if (ok) {
        REQUIRE(safetensors_same(files, "vector", "vector"));
        safetensors_same(files, "vector", "other");
        const char *format = safetensors_metadata(files, "format");
        const char *unused = safetensors_unused(files);
        if (format) require_utf8(format);
        REQUIRE(!unused || safetensors_has(files, unused));
    }
    safetensors_close(files);
    return ok;
}

const FuzzTarget SAFETENSORS_TARGET = {
    "safetensors", read_safetensors, 1500,
    "F32 F16 BF16 I8 __metadata__ matrix vector other a.safetensors b.safetensors ../a"};

static bool run_decoder(const Decoder *decoder, const Adapter *adapter, Error *err) {
    int rank = adapter ? adapter->rank : 0;
    Workload workload = decoder_workload(decoder, N_TOKENS, 0, rank);
    Arena arena = {.device = device()};
    pass_destroy(pass_create(&arena, decoder, N_TOKENS, rank, 0));
    if (!device_reserve(device(), &workload, err) ||
        !arena_open(&arena, arena.n_used, "activations", err))
        return false;
    Pass *pass = pass_create(&arena, decoder, N_TOKENS, rank, 0);
    Forest forest = {0};
    forest_add_chain(&forest, (int32_t[]){decoder->shape.n_vocab - 1, 0},
                     (size_t)decoder->n_positions);
    pass_forward_tree(pass, adapter, &forest);
    forest_free(&forest);
    pass_destroy(pass);
    arena_close(&arena);
    return device_finish(device(), err);
}

static bool load_decoder(Decoder **out, const Input *input, Error *err) {
    static const char *const FILES[] = {"config.json", WEIGHT_FILES, NULL};
    return decoder_open(out, device(), sandbox_fill("model", input, FILES), N_TOKENS, true, err) &&
           decoder_load(*out, err);
}

static bool read_model(const Input *input, Error *err) {
    Decoder *decoder = NULL;
    bool ok = load_decoder(&decoder, input, err) && run_decoder(decoder, NULL, err);
    decoder_destroy(decoder);
    return ok;
}

#define MODEL_WORDS                                                                                \
    "F32 F16 BF16 llama qwen2 qwen3 llama3 head_dim num_key_value_heads attention_bias mlp_bias "  \
    "rope_scaling rope_parameters rope_theta partial_rotary_factor use_sliding_window hidden_act " \
    "quantization_config tie_word_embeddings lm_head.weight"

const FuzzTarget MODEL_TARGET = {"model", read_model, 800, MODEL_WORDS};

static bool read_embedder(const Input *input, Error *err) {
    static const char *const FILES[] = {"config.json",
                                        "model.safetensors",
                                        "tokenizer.json",
                                        "tokenizer_config.json",
                                        "1_Pooling/config.json",
                                        "sentence_bert_config.json",
                                        NULL};
    const char *texts[] = {"a", input_string(input, "text")};
    Embedder *embedder = NULL;
    bool ok = embedder_open(&embedder, device(), sandbox_fill("embedder", input, FILES), err) &&
              embedder_load(embedder, err);
    if (ok) {
        float *vectors = NEW_ARRAY(float, COUNT_OF(texts) * (size_t)embedder_width(embedder));
        ok = embedder_run(embedder, vectors, texts, COUNT_OF(texts), " ", err);
        free(vectors);
    }
    embedder_destroy(embedder);
    return ok;
}

const FuzzTarget EMBEDDER_TARGET = {
    "embedder", read_embedder, 500,
    "bert qwen3 type_vocab_size layer_norm_eps position_embedding_type hidden_act pooling_mode cls "
    "lasttoken pooling_mode_cls_token max_seq_length model_max_length do_lower_case"};

static const Decoder *base_model(void) {
    static Decoder *decoder;
    if (decoder) return decoder;
    Input input = input_read(SEEDS_FOLDER "/model/llama");
    Error err;
    REQUIRE_OK(load_decoder(&decoder, &input, &err), &err);
    input_free(&input);
    return decoder;
}

/* Resumes, and then takes an update. */
static bool resume(Adapter *adapter, const char *path, Error *err) {
    Memory *memory = fuzz_memory_create("d2skill");
    OptimiserOptions options;
    config_init(CONFIG_OF(OPTIMISER_ROWS, &options));
    options.lr = 0.1;
    Arena arena = {.device = device()};
    optimiser_lay_out(&arena, adapter);
    REQUIRE_OK(arena_open(&arena, arena.n_used, "moments", err), err);
    Optimiser optimiser = optimiser_lay_out(&arena, adapter);
    bool ok =
        checkpoint_resume(&(TrainState){&optimiser, memory, &(SuccessSignals){0}}, path, "", err) &&
        run_decoder(base_model(), adapter, err) &&
        optimiser_step(&optimiser, &(float){0}, &options, err);
    arena_close(&arena);
    memory->destroy(memory);
    return ok;
}

/* An input without checksums gets the right ones, or no mutation would get past them. */
static bool read_checkpoint(const Input *input, Error *err) {
    static const char *const FILES[] = {"state.json",          "memory.json",
                                        "adapter_config.json", "adapter_model.safetensors",
                                        "moment1.safetensors", "moment2.safetensors",
                                        CHECKSUMS_FILE,        NULL};
    const char *path = sandbox_fill("checkpoint", input, FILES);
    if (!input_find(input, CHECKSUMS_FILE)) REQUIRE_OK(checksums_write(path, err), err);
    Adapter *adapter = NULL;
    int step = 0;
    bool ok = checkpoint_verify(path, &(bool){false}, err) &&
              checkpoint_read_step(&step, path, err) &&
              peft_open(&adapter, base_model(), path, err) && adapter_initialise(adapter, 0, err) &&
              resume(adapter, path, err);
    REQUIRE(!ok || (step < INT32_MAX && isfinite(adapter->loras[0].scale)));
    adapter_destroy(adapter);
    return ok;
}

const FuzzTarget CHECKPOINT_TARGET = {
    "checkpoint", read_checkpoint, 500,
    "F16 BF16 use_rslora use_dora rank_pattern init_lora_weights pissa exclude_modules v_proj "
    "all-linear owner/name base_fingerprint state.json memory.json"};
