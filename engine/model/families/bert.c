#include "engine/model/families/bert.h"

enum { MAX_SPAN_HEAD_DIM = 128 };

typedef struct {
    Linear qkv, output, up, down;
    Norm attention_norm, mlp_norm;
} Layer;

struct Bert {
    int n_layers, d_model, d_ffn, n_vocab, n_positions, n_types, max_tokens;
    Heads heads;
    float eps;

    Matrix words, places, types;
    Norm embedding_norm;
    Layer *layers;

    int32_t *ids, *positions, *type_ids;
    Act *x, *qkv, *attended, *inner;

    Safetensors *files;
    Arena arena;
    size_t n_bytes;
};

static bool parse_config(Bert *bert, const cJSON *config, Error *err) {
    int n_heads = 0;
    if (!config_size(&bert->n_layers, config, "num_hidden_layers", 0, 1, err) ||
        !config_size(&n_heads, config, "num_attention_heads", 0, 1, err) ||
        !config_size(&bert->d_model, config, "hidden_size", 0, 8 * n_heads, err) ||
        !config_size(&bert->d_ffn, config, "intermediate_size", 0, 8, err) ||
        !config_size(&bert->n_vocab, config, "vocab_size", 0, 1, err) ||
        !config_size(&bert->n_positions, config, "max_position_embeddings", 0, 1, err) ||
        !config_size(&bert->n_types, config, "type_vocab_size", 2, 1, err) ||
        !config_positive(&bert->eps, config, "layer_norm_eps", 1e-12f, err))
        return false;
    bert->heads = (Heads){n_heads, n_heads, bert->d_model / n_heads};
    if (bert->n_layers > MAX_LAYERS || bert->heads.dim > MAX_SPAN_HEAD_DIM)
        return error_set(err, "the limits are %d layers and heads of %d", MAX_LAYERS,
                         MAX_SPAN_HEAD_DIM);
    if (!text_equal(json_string(config, "hidden_act", "gelu"), "gelu"))
        return error_set(err, "hidden_act must be gelu");
    if (!text_equal(json_string(config, "position_embedding_type", "absolute"), "absolute"))
        return error_set(err, "position_embedding_type must be absolute");
    bert->layers = NEW_ARRAY(Layer, bert->n_layers);
    return true;
}

static Linear read_dense(WeightReader *reader, const char *name, int n_out, int n_in) {
    return weights_linear(reader, &(LinearShape){n_in, 1, {name}, {n_out}, true}, false);
}

static void read_layer(const Bert *bert, Layer *layer, WeightReader *reader) {
    int d = bert->d_model;
    LinearShape qkv = {d,
                       3,
                       {"attention.self.query", "attention.self.key", "attention.self.value"},
                       {d, d, d},
                       true};
    layer->qkv = weights_linear(reader, &qkv, false);
    layer->output = read_dense(reader, "attention.output.dense", d, d);
    layer->attention_norm = weights_norm(reader, "attention.output.LayerNorm", d, bert->eps, true);
    layer->up = read_dense(reader, "intermediate.dense", bert->d_ffn, d);
    layer->down = read_dense(reader, "output.dense", d, bert->d_ffn);
    layer->mlp_norm = weights_norm(reader, "output.LayerNorm", d, bert->eps, true);
}

static bool lay_out(Bert *bert, Error *err) {
    Arena *arena = &bert->arena;
    int d = bert->d_model, n = bert->max_tokens;
    WeightReader reader = {.files = bert->files, .arena = arena, .err = err};
    weights_enter(&reader, "embeddings.");
    bert->words = weights_table(&reader, "word_embeddings", bert->n_vocab, d);
    bert->places = weights_table(&reader, "position_embeddings", bert->n_positions, d);
    bert->types = weights_table(&reader, "token_type_embeddings", bert->n_types, d);
    bert->embedding_norm = weights_norm(&reader, "LayerNorm", d, bert->eps, true);
    for (int l = 0; l < bert->n_layers; l++) {
        weights_enter(&reader, "encoder.layer.%d.", l);
        read_layer(bert, &bert->layers[l], &reader);
    }
    bert->ids = ARENA_ARRAY(arena, int32_t, n);
    bert->positions = ARENA_ARRAY(arena, int32_t, n);
    bert->type_ids = ARENA_ARRAY(arena, int32_t, n);
    if (bert->type_ids)
        arena->device->zero(arena->device, bert->type_ids, (size_t)n * sizeof(int32_t));
    bert->x = arena_acts(arena, n, d);
    bert->qkv = arena_acts(arena, n, 3 * d);
    bert->attended = arena_acts(arena, n, d);
    bert->inner = arena_acts(arena, n, bert->d_ffn);
    bert->n_bytes = arena->n_used;
    return !reader.failed;
}

bool bert_open(Bert **out, Device *device, const char *folder, const cJSON *config, int max_tokens,
               Error *err) {
    Bert *bert = NEW(Bert);
    *bert = (Bert){.max_tokens = max_tokens, .arena = {.device = device}};
    bool ok = (parse_config(bert, config, err) || error_wrap(err, "%s/config.json", folder)) &&
              safetensors_open_model(&bert->files, folder, err) &&
              (lay_out(bert, err) || error_wrap(err, "%s", folder));
    if (!ok) bert_destroy(bert);
    *out = ok ? bert : NULL;
    return ok;
}

bool bert_load(Bert *bert, Error *err) {
    bool ok = arena_open(&bert->arena, bert->n_bytes, "the embedder", err) && lay_out(bert, err) &&
              device_finish(bert->arena.device, err);
    safetensors_close(bert->files);
    bert->files = NULL;
    return ok;
}

void bert_destroy(Bert *bert) {
    if (!bert) return;
    arena_close(&bert->arena);
    safetensors_close(bert->files);
    free(bert->layers);
    free(bert);
}

size_t bert_bytes(const Bert *bert) { return bert->n_bytes; }

Workload bert_workload(const Bert *bert) {
    return (Workload){.max_tokens = bert->max_tokens,
                      .max_context = bert->n_positions,
                      .max_width = MAX(3 * bert->d_model, bert->d_ffn),
                      .heads = bert->heads};
}

const Act *bert_forward(Bert *bert, const Forest *texts, const Spans *spans) {
    Device *device = bert->arena.device;
    int n = (int)texts->ids.n;
    Act *x = bert->x;
    UPLOAD_VEC(device, bert->ids, &texts->ids);
    UPLOAD_VEC(device, bert->positions, &texts->positions);
    device->embedding_forward(device, x, &bert->words, bert->ids, n, false);
    device->embedding_forward(device, x, &bert->types, bert->type_ids, n, true);
    device->embedding_forward(device, x, &bert->places, bert->positions, n, true);
    device->layernorm_forward(device, x, x, &bert->embedding_norm, n);
    for (const Layer *layer = bert->layers; layer < bert->layers + bert->n_layers; layer++) {
        device->linear_forward(device, bert->qkv, NULL, x, NULL, &layer->qkv, NULL, n);
        device->span_attention(device, bert->attended, bert->qkv, spans, bert->heads);
        device->linear_forward(device, x, NULL, bert->attended, x, &layer->output, NULL, n);
        device->layernorm_forward(device, x, x, &layer->attention_norm, n);

        device->linear_forward(device, bert->inner, NULL, x, NULL, &layer->up, NULL, n);
        device->gelu_forward(device, bert->inner, n, bert->d_ffn);
        device->linear_forward(device, x, NULL, bert->inner, x, &layer->down, NULL, n);
        device->layernorm_forward(device, x, x, &layer->mlp_norm, n);
    }
    return x;
}
