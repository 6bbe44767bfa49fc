#include "tools/twinroll/bench/random_model.h"

#include <math.h>

#include "engine/base/files.h"
#include "engine/model/families/family.h"
#include "engine/model/formats/safetensors.h"

enum { PERIOD = 1048573, UPLOAD_VALUES = 1 << 20 };

void noise_fill(void *host, Dtype dtype, size_t n, double bound, Rng *rng) {
    char *bytes = host;
    size_t size = dtype == DTYPE_F32 ? sizeof(float) : sizeof(uint16_t);
    for (size_t i = 0; i < MIN(n, PERIOD); i++) {
        float value = (float)(bound * (2 * rng_uniform(rng) - 1));
        memcpy(bytes + i * size, (const char *)&value + sizeof value - size, size); /* its top */
    }
    for (size_t i = PERIOD; i < n; i += PERIOD)
        memcpy(bytes + i * size, bytes, MIN(n - i, PERIOD) * size);
}

Act *noise_acts(Arena *arena, int n_rows, int width) {
    Act *acts = arena_acts(arena, n_rows, width);
    if (!acts) return NULL;
    Device *device = arena->device;
    size_t n = (size_t)n_rows * (size_t)width, n_host = MIN(n, UPLOAD_VALUES);
    AUTO_FREE void *host = alloc_zeroed(n_host, device->act_bytes);
    noise_fill(host, device->act_bytes == sizeof(float) ? DTYPE_F32 : DTYPE_BF16, n_host, 1,
               &(Rng){.key = arena->n_used});
    for (size_t i = 0; i < n; i += n_host)
        device->upload(device, act_at(device, acts, i), host,
                       MIN(n - i, n_host) * device->act_bytes);
    return acts;
}

typedef struct {
    const char *name, *type;
    int n_layers, d_model, d_ffn, n_query, n_kv, head_dim, n_vocab;
    bool is_tied;
    DeltaHeads delta_heads;
} Shape;

static const Shape SHAPES[] = {
    {"tiny", "qwen3", 2, 64, 128, 2, 1, 64, 300, true, {0}},
    {"tiny-hybrid", "qwen3_5_text", 4, 64, 128, 2, 1, 64, 300, true, {1, 2, 64, 64}},
    {"smollm2-135m", "llama", 30, 576, 1536, 9, 3, 64, 49152, true, {0}},
    {"smollm2-360m", "llama", 32, 960, 2560, 15, 5, 64, 49152, true, {0}},
    {"qwen3-0.6b", "qwen3", 28, 1024, 3072, 16, 8, 128, 151936, true, {0}},
    {"qwen3-1.7b", "qwen3", 28, 2048, 6144, 16, 8, 128, 151936, true, {0}},
    {"qwen3-4b", "qwen3", 36, 2560, 9728, 32, 8, 128, 151936, true, {0}},
    {"qwen2.5-7b", "qwen2", 28, 3584, 18944, 28, 4, 128, 152064, false, {0}},
    {"qwen3.5-0.8b", "qwen3_5_text", 24, 1024, 3584, 8, 2, 256, 248320, true, {16, 16, 128, 128}},
    {"qwen3.5-4b", "qwen3_5_text", 32, 2560, 9216, 16, 4, 256, 248320, true, {16, 32, 128, 128}},
};

enum {
    N_BYTE_TOKENS = 256,
    END_OF_TURN = N_BYTE_TOKENS + 1,
    N_OFFSETS = 1 << 16,
    BF16_ONE = 0x3f80,
    BF16_MINUS_4 = 0xc080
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
    cJSON_AddNumberToObject(config, "max_position_embeddings", 32768);
    cJSON_AddNumberToObject(config, "eos_token_id", END_OF_TURN);
    cJSON_AddBoolToObject(config, "tie_word_embeddings", shape->is_tied);
    DeltaHeads heads = shape->delta_heads;
    if (!heads.n_key) return config;
    cJSON_AddNumberToObject(config, "linear_num_key_heads", heads.n_key);
    cJSON_AddNumberToObject(config, "linear_num_value_heads", heads.n_value);
    cJSON_AddNumberToObject(config, "linear_key_head_dim", heads.key_dim);
    cJSON_AddNumberToObject(config, "linear_value_head_dim", heads.value_dim);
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
    AUTO_FREE Text json = {0};
    /* transformers needs each of these members. */
    const char *byte_level = "{\"type\": \"ByteLevel\", \"add_prefix_space\": false, "
                             "\"trim_offsets\": false, \"use_regex\": true}";
    const char *special = "\"special\": true, \"normalized\": false, \"single_word\": false, "
                          "\"lstrip\": false, \"rstrip\": false";
    text_addf(&json,
              "{\"pre_tokenizer\": %s, \"decoder\": %s, \"added_tokens\": ["
              "{\"id\": 256, \"content\": \"<|im_start|>\", %s},"
              "{\"id\": 257, \"content\": \"<|im_end|>\", %s}],"
              " \"model\": {\"type\": \"BPE\", \"merges\": [], \"vocab\": {",
              byte_level, byte_level, special, special);
    add_byte_tokens(&json);
    text_add(&json, "\"<|im_start|>\": 256, \"<|im_end|>\": 257");
    for (int id = END_OF_TURN + 1; id < n_vocab; id++) text_addf(&json, ", \"t%d\": %d", id, id);
    text_add(&json, "}}}\n");
    AUTO_FREE char *path = path_join(folder, "tokenizer.json");
    return file_write(path, json.items, json.n, err);
}

/* Each matrix and bias is a window, at its own offset, on one run of noise. After it come ones
 * and zeros, for norms, and slow rates of decay. */
typedef struct {
    VEC(Tensor) tensors;
    Strings names;
    uint16_t *values;
    size_t n_noise, n_constants; /* of each kind */
    Rng rng;
} Weights;

enum { ONES, ZEROS, LOG_RATES, N_CONSTANTS };

static void fill_values(Weights *weights, const DecoderShape *shape) {
    static const uint16_t CONSTANTS[] = {
        [ONES] = BF16_ONE, [ZEROS] = 0, [LOG_RATES] = BF16_MINUS_4};
    int most_rows =
        MAX(MAX(shape->n_vocab, shape->d_ffn),
            MAX(2 * heads_query_width(shape->heads), delta_qkv_width(shape->delta_heads)));
    weights->n_noise = (size_t)most_rows * (size_t)shape->d_model + N_OFFSETS;
    weights->n_constants = (size_t)MAX(shape->d_model, shape->heads.dim);
    weights->values = NEW_ARRAY(uint16_t, weights->n_noise + N_CONSTANTS * weights->n_constants);
    /* With this bound a product keeps its input's size. */
    noise_fill(weights->values, DTYPE_BF16, weights->n_noise, sqrt(3.0 / shape->d_model),
               &weights->rng);
    for (size_t i = 0; i < N_CONSTANTS * weights->n_constants; i++)
        weights->values[weights->n_noise + i] = CONSTANTS[i / weights->n_constants];
}

/* Both take over `name`. */
static void add_noise(Weights *weights, char *name, int n_rows, int n_columns) {
    VEC_PUSH(&weights->names, name);
    const uint16_t *data = weights->values + rng_below(&weights->rng, N_OFFSETS);
    VEC_PUSH(&weights->tensors, (Tensor){name, DTYPE_BF16, n_rows, n_columns, data, false});
}

static void add_vector(Weights *weights, char *name, const VectorShape *vector) {
    if (vector->n_taps) {
        add_noise(weights, name, vector->width, vector->n_taps);
        VEC_LAST(&weights->tensors).is_depthwise = true;
        return;
    }
    size_t kind = text_ends_with(name, "A_log") ? LOG_RATES : vector->shift != 0 ? ZEROS : ONES;
    const uint16_t *data = weights->values + weights->n_noise + kind * weights->n_constants;
    VEC_PUSH(&weights->names, name);
    VEC_PUSH(&weights->tensors, (Tensor){name, DTYPE_BF16, 0, vector->width, data, false});
}

static char *name_in(int layer, const char *module, const char *suffix) {
    return text_format("model.layers.%d.%s%s", layer, module, suffix);
}

static void add_block(Weights *weights, const BlockShape *block, int layer) {
    for (const VectorShape *vector = block->vectors; vector < block->vectors + block->n_vectors;
         vector++)
        add_vector(weights, name_in(layer, vector->name, ""), vector);
    for (const LinearShape *linear = block->linears; linear < block->linears + block->n_linears;
         linear++) {
        for (int p = 0; p < linear->n_parts; p++) {
            const char *module = linear->names[p];
            add_noise(weights, name_in(layer, module, ".weight"), linear->widths[p], linear->n_in);
            if (linear->has_bias)
                add_noise(weights, name_in(layer, module, ".bias"), 0, linear->widths[p]);
        }
    }
}

static bool write_weights(const char *folder, const DecoderShape *shape, bool is_compact,
                          Error *err) {
    Weights weights = {0};
    fill_values(&weights, shape);
    add_noise(&weights, alloc_string("model.embed_tokens.weight"), shape->n_vocab, shape->d_model);
    VectorShape norm = shape_norm(shape, "model.norm.weight", shape->d_model);
    add_vector(&weights, alloc_string(norm.name), &norm);
    for (int b = 0; b < shape_count_blocks(shape); b++)
        add_block(&weights, shape_block(shape, b), b / 2);
    if (!shape->is_tied)
        add_noise(&weights, alloc_string("lm_head.weight"), shape->n_vocab, shape->d_model);

    AUTO_FREE char *path = path_join(folder, "model.safetensors");
    AUTO_JSON cJSON *metadata = cJSON_Parse("{\"format\": \"pt\"}");
    const Tensor *tensors = weights.tensors.items;
    Piece block = {weights.values,
                   (weights.n_noise + N_CONSTANTS * weights.n_constants) * sizeof *weights.values};
    bool ok = is_compact
                  ? safetensors_write_views(path, tensors, weights.tensors.n, block, metadata, err)
                  : safetensors_write(path, tensors, weights.tensors.n, metadata, err);
    free(weights.values);
    strings_free(&weights.names);
    VEC_FREE(&weights.tensors);
    return ok;
}

bool random_model_write(const char *folder, const char *shape, bool is_compact, Error *err) {
    const Shape *named = SHAPES;
    while (!text_equal(named->name, shape))
        if (++named == SHAPES + COUNT_OF(SHAPES))
            return error_set(err, "no shape is called %s", shape);
    if (!*folder || folder_has(folder, "config.json") || folder_has(folder, "tokenizer.json") ||
        folder_has(folder, "model.safetensors"))
        return error_set(err, "random weights need a new folder, and \"%s\" is none", folder);
    AUTO_JSON cJSON *config = make_config(named);
    DecoderShape parsed;
    return decoder_shape_parse(&parsed, config, err) && folder_make(folder, err) &&
           write_tokenizer(folder, named->n_vocab, err) &&
           write_weights(folder, &parsed, is_compact, err) &&
           json_write_in(folder, "config.json", config, err);
}
