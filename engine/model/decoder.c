#include "engine/model/decoder.h"

#include <math.h>

#include "engine/model/families/family.h"
#include "engine/model/formats/hub.h"
#include "engine/model/formats/shards.h"

static const float *make_rope_table(Decoder *decoder) {
    size_t dim = (size_t)decoder->shape.rotary_dim, n_values = (size_t)decoder->n_positions * dim;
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

static WeightReader start_reading(Decoder *decoder, Arena *arena, Error *err) {
    return (WeightReader){.files = decoder->files,
                          .arena = arena,
                          .err = err,
                          .root = decoder->root,
                          .embedding_name = decoder->embedding_name,
                          .is_tuned = decoder->is_tuned,
                          .shards = decoder->shards};
}

static void read_layer(const Decoder *decoder, WeightReader *reader, int layer) {
    weights_enter(reader, "model.layers.%d.", layer);
    for (int b = 2 * layer; b < 2 * layer + 2; b++) {
        Block *block = &decoder->blocks[b];
        for (int v = 0; v < block->shape->n_vectors; v++) {
            block->vector_offsets[v] = reader->n_values;
            block->vectors[v] = weights_vector(reader, &block->shape->vectors[v]);
        }
        for (int l = 0; l < block->shape->n_linears; l++) {
            block->linear_offsets[l] = reader->n_values;
            block->linears[l] =
                weights_linear(reader, &block->shape->linears[l], block_folds(block->shape, l));
        }
    }
    reader->prefix[0] = '\0';
}

static void read_embedding(Decoder *decoder, WeightReader *reader) {
    decoder->embedding =
        weights_table(reader, "model.embed_tokens", decoder->shape.n_vocab, decoder->shape.d_model);
    decoder->rope_table = make_rope_table(decoder);
}

static void read_head(Decoder *decoder, WeightReader *reader) {
    const DecoderShape *shape = &decoder->shape;
    VectorShape norm = shape_norm(shape, "model.norm.weight", shape->d_model);
    decoder->final_norm_offset = reader->n_values;
    decoder->final_norm =
        (Norm){.weight = weights_vector(reader, &norm), .width = norm.width, .eps = shape->eps};
    bool is_own = !shape->is_tied && decoder->needs_head;
    decoder->head_offset = is_own ? reader->n_values : 0;
    decoder->head = is_own ? weights_table(reader, "lm_head", shape->n_vocab, shape->d_model)
                           : decoder->embedding;
}

static bool read_weights(Decoder *decoder, WeightReader *reader) {
    Arena *arena = reader->arena;
    read_embedding(decoder, reader);
    size_t n_layer_bytes = 0, max_layer_bytes = 0;
    for (int l = 0; l < decoder->shape.n_layers; l++) {
        size_t start = arena->n_used;
        read_layer(decoder, reader, l);
        n_layer_bytes += arena->n_used - start;
        max_layer_bytes = MAX(max_layer_bytes, arena->n_used - start);
    }
    read_head(decoder, reader);
    decoder->n_bytes = arena->n_used;
    decoder->n_layerwise_bytes = arena->n_used - n_layer_bytes + max_layer_bytes;
    return !reader->failed;
}

/* Checks and lists the tensors, and moves none. */
static bool survey_weights(Decoder *decoder, Error *err) {
    arena_close(&decoder->arena);
    parameters_free(&decoder->parameters);
    WeightReader reader = start_reading(decoder, &decoder->arena, err);
    reader.parameters = &decoder->parameters;
    bool ok = read_weights(decoder, &reader);
    decoder->parameters.n_values = reader.n_values;
    decoder->fingerprint = reader.fingerprint;
    return ok;
}

static void make_blocks(Decoder *decoder) {
    CacheSize *all = &decoder->cache;
    decoder->blocks = NEW_ARRAY(Block, shape_count_blocks(&decoder->shape));
    for (int b = 0; b < shape_count_blocks(&decoder->shape); b++) {
        const BlockShape *shape = shape_block(&decoder->shape, b);
        decoder->blocks[b] = (Block){.shape = shape, .cache_before = *all};
        all->page_acts += shape->cache.page_acts;
        all->state_floats += shape->cache.state_floats;
        all->tail_acts += shape->cache.tail_acts;
    }
}

static bool read_shape(Decoder *decoder, const char *folder, Error *err) {
    Device *device = decoder->device;
    AUTO_JSON cJSON *config = NULL;
    if (!json_read_in(&config, folder, "config.json", err)) return false;
    if (!decoder_shape_parse(&decoder->shape, config, err))
        return error_wrap(err, "%s/config.json", folder);
    make_blocks(decoder);
    const char *reason = device->check_heads(device, decoder->shape.heads);
    if (!reason && decoder_is_recurrent(decoder))
        reason = device->check_delta_heads(device, decoder->shape.delta_heads);
    decoder->n_positions = MIN(decoder->n_positions, decoder->shape.max_positions);
    return !reason || error_set(err, "%s cannot run on the %s device: %s", decoder->name,
                                device->kind, reason);
}

static bool open_weights(Decoder *decoder, const char *folder, Error *err) {
    if (!safetensors_open_model(&decoder->files, folder, err)) return false;
    /* Embedders are saved with no root, and multimodal models with a longer one. */
    decoder->is_multimodal = safetensors_has(decoder->files, "model.language_model.norm.weight");
    decoder->root = safetensors_has(decoder->files, "embed_tokens.weight") ? ""
                    : decoder->is_multimodal                               ? "model.language_model."
                                                                           : "model.";
    const char *head = "lm_head.weight";
    AUTO_FREE char *embedding = text_format("%sembed_tokens.weight", decoder->root);
    if (decoder->shape.is_tied && safetensors_has(decoder->files, head)) {
        /* Of two tied tables, either may be the one that was saved. As in transformers, a stored
         * head that differs overrules tie_word_embeddings. */
        if (!safetensors_has(decoder->files, embedding))
            decoder->embedding_name = head;
        else if (decoder->needs_head)
            decoder->shape.is_tied = safetensors_same(decoder->files, head, embedding);
    }
    return survey_weights(decoder, err) || error_wrap(err, "%s", folder);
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

bool decoder_tune(Decoder *decoder, const char *checkpoint, Error *err) {
    decoder->is_tuned = true;
    return (!*checkpoint || shards_open(&decoder->shards, checkpoint, SHARDS_OF_WEIGHTS,
                                        decoder->fingerprint, err)) &&
           (survey_weights(decoder, err) || error_wrap(err, "%s", checkpoint));
}

static void close_files(Decoder *decoder) {
    safetensors_close(decoder->files);
    safetensors_close(decoder->shards);
    decoder->files = decoder->shards = NULL;
}

bool decoder_load(Decoder *decoder, Error *err) {
    WeightReader reader = start_reading(decoder, &decoder->arena, err);
    if (decoder->is_tuned) reader.copies = &decoder->copies;
    bool ok = arena_open(&decoder->arena, decoder->n_bytes, decoder->name, err) &&
              read_weights(decoder, &reader) && device_finish(decoder->device, err);
    close_files(decoder);
    return ok;
}

bool decoder_load_outer(Decoder *decoder, Error *err) {
    if (!arena_open(&decoder->arena, decoder->n_layerwise_bytes, decoder->name, err)) return false;
    WeightReader reader = start_reading(decoder, &decoder->arena, err);
    read_embedding(decoder, &reader);
    read_head(decoder, &reader);
    return !reader.failed;
}

bool decoder_load_layer(Decoder *decoder, int layer, Error *err) {
    Arena rest = decoder->arena; /* a copy, so that every layer starts at the same place */
    WeightReader reader = start_reading(decoder, &rest, err);
    read_layer(decoder, &reader, layer);
    return !reader.failed;
}

void decoder_unload(Decoder *decoder) { arena_close(&decoder->arena); }

void decoder_destroy(Decoder *decoder) {
    if (!decoder) return;
    arena_close(&decoder->arena);
    close_files(decoder);
    parameters_free(&decoder->parameters);
    VEC_FREE(&decoder->copies);
    free(decoder->blocks);
    free(decoder->name);
    free(decoder);
}

void decoder_commit(const Decoder *decoder, const float *values) {
    Device *device = decoder->device;
    for (size_t i = 0; i < decoder->copies.n; i++) {
        const WorkingCopy *copy = &decoder->copies.items[i];
        if (copy->vector)
            device->floats_shift(device, copy->vector, values + copy->offset, copy->shift,
                                 copy->n_values);
        else
            device->matrix_pack(device, &copy->matrix, values + copy->offset);
    }
}

size_t decoder_page_bytes(const Decoder *decoder) {
    return decoder->cache.page_acts * decoder->device->act_bytes;
}

size_t decoder_slot_bytes(const Decoder *decoder) {
    return decoder->cache.state_floats * sizeof(float) +
           decoder->cache.tail_acts * decoder->device->act_bytes;
}

size_t decoder_count_linear_weights(const Decoder *decoder) {
    size_t n = 0;
    for (int b = 0; b < shape_count_blocks(&decoder->shape); b++) {
        const BlockShape *block = decoder->blocks[b].shape;
        for (int l = 0; l < block->n_linears; l++)
            n += (size_t)block->linears[l].n_in * (size_t)linear_shape_n_out(&block->linears[l]);
    }
    return n;
}
