#include "benchmarks/random_model.h"

#include <math.h>

#include "engine/base/files.h"
#include "engine/base/rng.h"
#include "engine/model/decoder_shape.h"

typedef struct {
    const char *name, *type;
    int n_layers, d_model, d_ffn, n_query, n_kv, head_dim, n_vocab;
} Shape;

static const Shape SHAPES[] = {
    {"tiny", "qwen3", 2, 64, 128, 2, 1, 64, 300},
    {"smollm2-135m", "llama", 30, 576, 1536, 9, 3, 64, 49152},
    {"qwen3-0.6b", "qwen3", 28, 1024, 3072, 16, 8, 128, 151936},
    {"qwen3-4b", "qwen3", 36, 2560, 9728, 32, 8, 128, 151936},
};

enum {
    N_BYTE_TOKENS = 256,
    END_OF_TURN = N_BYTE_TOKENS + 1,
    N_OFFSETS = 1 << 16,
    BF16_ONE = 0x3f80
};

static cJSON *make_config(const Shape *shape) {
    cJSON *config = cJSON_CreateObject();
    cJSON_AddStringToObject(config, "model_type", shape->type);
    cJSON_AddNumberToObject(config, "num_hidden_layers", shape->n_layers);
    cJSON_AddNumberToObject(config, "hidden_size", shape->d_model);
    cJSON_AddNumberToObject(config, "intermediate_size", shape->d_ffn);
    cJSON_AddNumberToObject(config, "num_attention_heads", shape->n_query);
    cJSON_AddNumberToObject(config, "num_key_value_heads", shape->n_kv);
    cJSON_AddNumberToObject(config, "head_dim", shape->head_dim);
    cJSON_AddNumberToObject(config, "vocab_size", shape->n_vocab);
    cJSON_AddNumberToObject(config, "max_position_embeddings", 8192);
    cJSON_AddNumberToObject(config, "eos_token_id", END_OF_TURN);
    cJSON_AddTrueToObject(config, "tie_word_embeddings");
    return config;
}

/* Byte-level BPE names a printable byte by its own character, and the others by U+0100 on. */
static void add_byte_tokens(Text *json) {
    for (int byte = 0, n_unprintable = 0; byte < N_BYTE_TOKENS; byte++) {
        bool is_printable = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
        text_addf(json, "\"\\u%04x\": %d, ", is_printable ? byte : 0x100 + n_unprintable++, byte);
    }
}

static bool write_tokenizer(const char *folder, int n_vocab, Error *err) {
    Text json = {0};
    text_add(
        &json,
        "{\"pre_tokenizer\": {\"type\": \"ByteLevel\", \"add_prefix_space\": false, \"use_regex\": "
        "true},"
        " \"decoder\": {\"type\": \"ByteLevel\"}, \"added_tokens\": ["
        "{\"id\": 256, \"content\": \"<|im_start|>\", \"special\": true, \"normalized\": false},"
        "{\"id\": 257, \"content\": \"<|im_end|>\", \"special\": true, \"normalized\": false}],"
        " \"model\": {\"type\": \"BPE\", \"merges\": [], \"vocab\": {");
    add_byte_tokens(&json);
    text_add(&json, "\"<|im_start|>\": 256, \"<|im_end|>\": 257");
    for (int id = END_OF_TURN + 1; id < n_vocab; id++) text_addf(&json, ", \"t%d\": %d", id, id);
    text_add(&json, "}}}\n");
    char *path = path_join(folder, "tokenizer.json");
    bool ok = file_write(path, json.items, json.n, err);
    free(path);
    VEC_FREE(&json);
    return ok;
}

/* Each matrix is a window, at its own offset, on one run of noise. Norm weights are ones. */
typedef struct {
    VEC(Tensor) tensors;
    Strings names;
    uint16_t *noise, *ones;
    Rng rng;
} Weights;

static void fill_sources(Weights *weights, const DecoderShape *shape) {
    size_t d_model = (size_t)shape->d_model, n_ones = MAX(d_model, (size_t)shape->heads.dim);
    size_t most_rows =
        (size_t)MAX(MAX(shape->n_vocab, shape->d_ffn), heads_query_width(shape->heads));
    weights->ones = NEW_ARRAY(uint16_t, n_ones);
    for (size_t i = 0; i < n_ones; i++) weights->ones[i] = BF16_ONE;
    weights->noise = NEW_ARRAY(uint16_t, most_rows * d_model + N_OFFSETS);
    double bound = sqrt(3.0 / shape->d_model); /* so that a product keeps its input's size */
    for (size_t i = 0; i < most_rows * d_model + N_OFFSETS; i++) {
        float value = (float)(bound * (2 * rng_uniform(&weights->rng) - 1));
        uint32_t bits = 0;
        memcpy(&bits, &value, sizeof bits);
        weights->noise[i] = (uint16_t)(bits >> 16);
    }
}

/* `layer` is -1 for a tensor of no layer. */
static void add_tensor(Weights *weights, int layer, const char *name, int n_rows, int n_columns) {
    VEC_PUSH(&weights->names, layer < 0 ? text_format("model.%s.weight", name)
                                        : text_format("model.layers.%d.%s.weight", layer, name));
    const uint16_t *data =
        n_rows ? weights->noise + rng_below(&weights->rng, N_OFFSETS) : weights->ones;
    VEC_PUSH(&weights->tensors,
             (Tensor){VEC_LAST(&weights->names), DTYPE_BF16, n_rows, n_columns, data});
}

static bool write_weights(const char *folder, const DecoderShape *shape, Error *err) {
    Weights weights = {0};
    fill_sources(&weights, shape);
    add_tensor(&weights, -1, "embed_tokens", shape->n_vocab, shape->d_model);
    add_tensor(&weights, -1, "norm", 0, shape->d_model);
    for (int l = 0; l < shape->n_layers; l++) {
        add_tensor(&weights, l, "input_layernorm", 0, shape->d_model);
        add_tensor(&weights, l, "post_attention_layernorm", 0, shape->d_model);
        for (const LinearShape *site = shape->sites; site < shape->sites + N_SITES; site++)
            for (int p = 0; p < site->n_parts; p++)
                add_tensor(&weights, l, site->names[p], site->widths[p], site->n_in);
        if (!shape->has_head_norms) continue;
        add_tensor(&weights, l, "self_attn.q_norm", 0, shape->heads.dim);
        add_tensor(&weights, l, "self_attn.k_norm", 0, shape->heads.dim);
    }
    char *path = path_join(folder, "model.safetensors");
    cJSON *metadata = cJSON_Parse("{\"format\": \"pt\"}");
    bool ok = safetensors_write(path, weights.tensors.items, weights.tensors.n, metadata, err);
    cJSON_Delete(metadata);
    free(path);
    free(weights.noise);
    free(weights.ones);
    strings_free(&weights.names);
    VEC_FREE(&weights.tensors);
    return ok;
}

bool random_model_write(const char *folder, const char *shape, Error *err) {
    const Shape *named = SHAPES;
    while (!text_equal(named->name, shape))
        if (++named == SHAPES + COUNT_OF(SHAPES))
            return error_set(
                err, "no shape is called %s: take tiny, smollm2-135m, qwen3-0.6b or qwen3-4b",
                shape);
    if (!*folder || folder_has(folder, "config.json"))
        return error_set(err, "random weights need a new folder, and \"%s\" is none", folder);
    cJSON *config = make_config(named);
    DecoderShape parsed;
    bool ok = decoder_shape_parse(&parsed, config, err) && folder_make(folder, err) &&
              write_tokenizer(folder, named->n_vocab, err) && write_weights(folder, &parsed, err) &&
              json_write_in(folder, "config.json", config, err);
    cJSON_Delete(config);
    return ok;
}
