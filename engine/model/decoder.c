#include "engine/model/decoder.h"

#include <math.h>

#include "engine/model/formats/hub.h"

static const float *make_rope_table(Decoder *decoder) {
    size_t dim = (size_t)decoder->shape.heads.dim, n_values = (size_t)decoder->n_positions * dim;
    float *table = ARENA_ARRAY(&decoder->arena, float, n_values);
    if (!table) return NULL;
    AUTO_FREE float *host = NEW_ARRAY(float, n_values);
    for (size_t position = 0; position < (size_t)decoder->n_positions; position++) {
        for (size_t i = 0; i < dim / 2; i++) {
            float angle = (float)position * decoder->shape.frequencies[i];
            host[position * dim + i] = decoder->shape.rope_scale * cosf(angle);
            host[position * dim + dim / 2 + i] = decoder->shape.rope_scale * sinf(angle);
        }
    }
    decoder->device->upload(decoder->device, table, host, n_values * sizeof *host);
    return table;
}

static void read_layer(const Decoder *decoder, WeightReader *reader, int index) {
    const DecoderShape *shape = &decoder->shape;
    DecoderLayer *layer = &decoder->layers[index];
    weights_enter(reader, "%slayers.%d.", decoder->root, index);
    layer->attention_norm =
        weights_norm(reader, "input_layernorm", shape->d_model, shape->eps, false);
    layer->mlp_norm =
        weights_norm(reader, "post_attention_layernorm", shape->d_model, shape->eps, false);
    for (int linear_id = 0; linear_id < N_LINEARS; linear_id++)
        layer->linears[linear_id] = weights_linear(reader, &shape->linears[linear_id]);
    layer->rope = (Rope){.heads = shape->heads, .table = decoder->rope_table, .eps = shape->eps};
    if (!shape->has_head_norms) return;
    int dim = shape->heads.dim;
    layer->rope.query_weight =
        weights_norm(reader, "self_attn.q_norm", dim, shape->eps, false).weight;
    layer->rope.key_weight =
        weights_norm(reader, "self_attn.k_norm", dim, shape->eps, false).weight;
}

static void read_all_but_layers(Decoder *decoder, WeightReader *reader) {
    const DecoderShape *shape = &decoder->shape;
    /* Of two tied tables, either may be the one that was saved. */
    bool is_head_only = shape->is_tied && safetensors_has(reader->files, "lm_head.weight") &&
                        *decoder->root &&
                        !safetensors_has(reader->files, "model.embed_tokens.weight");
    weights_enter(reader, "%s", is_head_only ? "" : decoder->root);
    decoder->embedding = weights_table(reader, is_head_only ? "lm_head" : "embed_tokens",
                                       shape->n_vocab, shape->d_model);
    weights_enter(reader, "%s", decoder->root);
    decoder->final_norm = weights_norm(reader, "norm", shape->d_model, shape->eps, false);
    decoder->rope_table = make_rope_table(decoder);
    reader->prefix[0] = '\0';
    decoder->head = shape->is_tied || !decoder->needs_head
                        ? decoder->embedding
                        : weights_table(reader, "lm_head", shape->n_vocab, shape->d_model);
}

static bool read_weights(Decoder *decoder, Error *err) {
    Arena *arena = &decoder->arena;
    WeightReader reader = {.files = decoder->files, .arena = arena, .err = err};
    read_all_but_layers(decoder, &reader);
    size_t n_outer_bytes = arena->n_used, max_layer_bytes = 0;
    for (int l = 0; l < decoder->shape.n_layers; l++) {
        size_t start = arena->n_used;
        read_layer(decoder, &reader, l);
        max_layer_bytes = MAX(max_layer_bytes, arena->n_used - start);
    }
    decoder->fingerprint = reader.fingerprint;
    decoder->n_bytes = arena->n_used;
    decoder->n_layerwise_bytes = n_outer_bytes + max_layer_bytes;
    return !reader.failed;
}

static bool read_shape(Decoder *decoder, const char *folder, Error *err) {
    AUTO_JSON cJSON *config = NULL;
    if (!json_read_in(&config, folder, "config.json", err)) return false;
    if (!decoder_shape_parse(&decoder->shape, config, err))
        return error_wrap(err, "%s/config.json", folder);
    const char *reason = decoder->device->check_heads(decoder->device, decoder->shape.heads);
    if (reason)
        return error_set(err, "%s cannot run on the %s device: %s", decoder->name,
                         decoder->device->kind, reason);
    decoder->n_positions = MIN(decoder->n_positions, decoder->shape.max_positions);
    decoder->layers = NEW_ARRAY(DecoderLayer, decoder->shape.n_layers);
    return true;
}

static bool open_weights(Decoder *decoder, const char *folder, Error *err) {
    if (!safetensors_open_model(&decoder->files, folder, err)) return false;
    decoder->root = safetensors_has(decoder->files, "embed_tokens.weight") ? "" : "model.";
    /* As in transformers, a stored head that differs overrules tie_word_embeddings. */
    const char *head = "lm_head.weight", *embedding = "model.embed_tokens.weight";
    if (decoder->shape.is_tied && decoder->needs_head && safetensors_has(decoder->files, head) &&
        (!*decoder->root || safetensors_has(decoder->files, embedding)))
        decoder->shape.is_tied = safetensors_same(decoder->files, head, embedding);
    return read_weights(decoder, err) || error_wrap(err, "%s", folder);
}

bool decoder_open(Decoder **out, Device *device, const char *model, int n_positions,
                  bool needs_head, Error *err) {
    Decoder *decoder = NEW(Decoder);
    *decoder = (Decoder){.device = device,
                         .name = alloc_string(model),
                         .n_positions = n_positions,
                         .needs_head = needs_head,
                         .arena = {.device = device}};
    AUTO_FREE char *folder = hub_locate(model, err);
    bool ok = folder && read_shape(decoder, folder, err) && open_weights(decoder, folder, err);
    if (!ok) decoder_destroy(decoder);
    *out = ok ? decoder : NULL;
    return ok;
}

bool decoder_load(Decoder *decoder, Error *err) {
    bool ok = arena_open(&decoder->arena, decoder->n_bytes, decoder->name, err) &&
              read_weights(decoder, err) && device_finish(decoder->device, err);
    safetensors_close(decoder->files);
    decoder->files = NULL;
    return ok;
}

bool decoder_load_outer(Decoder *decoder, Error *err) {
    if (!arena_open(&decoder->arena, decoder->n_layerwise_bytes, decoder->name, err)) return false;
    WeightReader reader = {.files = decoder->files, .arena = &decoder->arena, .err = err};
    read_all_but_layers(decoder, &reader);
    return !reader.failed;
}

bool decoder_load_layer(Decoder *decoder, int layer, Error *err) {
    Arena rest = decoder->arena; /* a copy, so that every layer starts at the same place */
    WeightReader reader = {.files = decoder->files, .arena = &rest, .err = err};
    read_layer(decoder, &reader, layer);
    return !reader.failed;
}

void decoder_unload(Decoder *decoder) { arena_close(&decoder->arena); }

void decoder_destroy(Decoder *decoder) {
    if (!decoder) return;
    arena_close(&decoder->arena);
    safetensors_close(decoder->files);
    free(decoder->layers);
    free(decoder->name);
    free(decoder);
}

size_t decoder_page_bytes(const Decoder *decoder) {
    return (size_t)decoder->shape.n_layers * (size_t)heads_kv_width(decoder->shape.heads) *
           decoder->device->act_bytes;
}

Workload decoder_workload(const Decoder *decoder, int max_tokens, int max_sequences, int rank) {
    const DecoderShape *shape = &decoder->shape;
    int widest = MAX(heads_qkv_width(shape->heads), 2 * shape->d_ffn);
    int widest_sum = shape->d_model;
    for (const LinearShape *linear = shape->linears; linear < shape->linears + N_LINEARS; linear++)
        if (linear->has_bias) widest_sum = MAX(widest_sum, linear_shape_n_out(linear));
    return (Workload){.max_tokens = max_tokens,
                      .max_context = decoder->n_positions,
                      .max_sequences = max_sequences,
                      .max_width = MAX(widest, shape->d_model),
                      .max_sum_width = widest_sum,
                      .max_rank = rank,
                      .heads = shape->heads};
}
