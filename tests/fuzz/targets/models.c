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
    if (!safetensors_find(files, &tensor, &(Tensor){name, .n_rows = n_rows, n_columns}, err))
        return false;
    /* No sanitizer sees the end of a mapped file, but all of its data is alike. */
    float *values = NEW_ARRAY(float, tensor_count(&tensor));
    tensor_read(values, &tensor, 0, tensor_count(&tensor));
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
    PassSizes sizes = {.max_tokens = N_TOKENS, .rank = adapter ? adapter->rank : 0};
    Workload workload = {0};
    pass_add_workload(&workload, decoder, &sizes);
    Arena arena = {.device = device()};
    pass_destroy(pass_create(&arena, decoder, &sizes));
    if (!device_reserve(device(), &workload, err) ||
        !arena_open(&arena, arena.n_used, "activations", err))
        return false;
    Pass *pass = pass_create(&arena, decoder, &sizes);
    Forest forest = {0};
    forest_add_chain(&forest, (int32_t[]){decoder->shape.n_vocab - 1, 0},
                     (size_t)decoder->n_positions);
    pass_forward_tree(pass, (Model){decoder, adapter}, &forest);
    forest_free(&forest);
    pass_destroy(pass);
    arena_close(&arena);
    return device_finish(device(), err);
}

static bool open_decoder(Decoder **out, const Input *input, Error *err) {
    static const char *const FILES[] = {"config.json", WEIGHT_FILES, NULL};
    return decoder_open(out, device(), sandbox_fill("model", input, FILES), N_TOKENS, true, err);
}

static bool read_model(const Input *input, Error *err) {
    Decoder *decoder = NULL;
    bool ok = open_decoder(&decoder, input, err) && decoder_load(decoder, err) &&
              run_decoder(decoder, NULL, err);
    decoder_destroy(decoder);
    return ok;
}

#define MODEL_WORDS                                                                                \
    "F32 F16 BF16 llama qwen2 qwen3 llama3 head_dim num_key_value_heads attention_bias mlp_bias "  \
    "rope_scaling rope_parameters rope_theta partial_rotary_factor use_sliding_window hidden_act " \
    "quantization_config tie_word_embeddings lm_head.weight qwen3_5 qwen3_5_text text_config "     \
    "layer_types "                                                                                 \
    "linear_attention full_attention full_attention_interval linear_conv_kernel_dim"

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

static Decoder *open_base_model(void) {
    Input input = input_read(SEEDS_FOLDER "/model/llama");
    Decoder *decoder = NULL;
    Error err;
    REQUIRE_OK(open_decoder(&decoder, &input, &err), &err);
    input_free(&input);
    return decoder;
}

static Decoder *base_model(void) {
    static Decoder *decoder;
    if (decoder) return decoder;
    Error err;
    decoder = open_base_model();
    REQUIRE_OK(decoder_load(decoder, &err), &err);
    return decoder;
}

static void lay_out(Optimiser *optimiser, Arena *arena) {
    optimiser_lay_out_state(optimiser, arena);
    optimiser_lay_out_gradient(optimiser, arena);
}

/* Resumes, and then takes an update. With no adapter, it trains all the weights of `decoder`. */
static bool resume(Decoder *decoder, Adapter *adapter, const char *path, Error *err) {
    Memory *memory = fuzz_memory_create("d2skill");
    OptimiserOptions options;
    config_init(CONFIG_OF(OPTIMISER_ROWS, &options));
    options.lr = 0.1;
    Arena arena = {.device = device()};
    Optimiser optimiser = optimiser_make(decoder, adapter, 1, 0, 1);
    lay_out(&optimiser, &arena);
    REQUIRE_OK(arena_open(&arena, arena.n_used, "moments", err), err);
    lay_out(&optimiser, &arena);
    AUTO_FREE Text backlog = {0};
    TrainState state = {&optimiser, NULL, memory, &(SuccessSignals){0}, &backlog};
    bool ok = (adapter || decoder_load(decoder, err)) && checkpoint_resume(&state, path, "", err) &&
              run_decoder(decoder, adapter, err);
    if (ok) optimiser_begin(&optimiser);
    ok = ok && optimiser_step(&optimiser, &(float){0}, &options, err);
    arena_close(&arena);
    memory->destroy(memory);
    return ok;
}

static bool resume_adapter(const char *path, Error *err) {
    Adapter *adapter = NULL;
    bool ok = peft_open(&adapter, base_model(), path, err) && adapter_initialise(adapter, 0, err) &&
              resume(base_model(), adapter, path, err);
    REQUIRE(!ok || isfinite(adapter->loras.items[0].scale));
    adapter_destroy(adapter);
    return ok;
}

static bool resume_shards(const char *path, Error *err) {
    Decoder *decoder = open_base_model();
    bool ok = decoder_tune(decoder, path, err) && resume(decoder, NULL, path, err);
    decoder_destroy(decoder);
    return ok;
}

/* An input without checksums gets the right ones, or no mutation would get past them. */
static bool read_checkpoint(const Input *input, Error *err) {
    static const char *const FILES[] = {"state.json",
                                        "memory.json",
                                        "adapter_config.json",
                                        "adapter_model.safetensors",
                                        "moment1.safetensors",
                                        "moment2.safetensors",
                                        "weights-0.safetensors",
                                        "weights-1.safetensors",
                                        "moment1-0.safetensors",
                                        "moment2-0.safetensors",
                                        CHECKSUMS_FILE,
                                        NULL};
    const char *path = sandbox_fill("checkpoint", input, FILES);
    if (!input_find(input, CHECKSUMS_FILE)) REQUIRE_OK(checksums_write(path, err), err);
    int step = 0;
    bool ok = checkpoint_verify(path, &(bool){false}, err) &&
              checkpoint_read_step(&step, path, err) &&
              (shards_are_in(path) ? resume_shards(path, err) : resume_adapter(path, err));
    REQUIRE(!ok || step < INT32_MAX);
    return ok;
}

const FuzzTarget CHECKPOINT_TARGET = {
    "checkpoint", read_checkpoint, 500,
    "F16 BF16 use_rslora use_dora rank_pattern init_lora_weights pissa exclude_modules v_proj "
    "all-linear owner/name base_fingerprint state.json memory.json"};
