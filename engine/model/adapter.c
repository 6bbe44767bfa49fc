#include "engine/model/adapter.h"

#include <math.h>

#include "engine/base/rng.h"

static size_t count_a(const Lora *lora) {
    return (size_t)lora->n_parts * (size_t)lora->rank * (size_t)lora->n_in;
}

static size_t count_b(const Lora *lora) { return (size_t)lora->n_out * (size_t)lora->rank; }

static void lay_out(Adapter *adapter) {
    Device *device = adapter->decoder->device;
    float *next = adapter->params =
        ARENA_ARRAY(&adapter->arena, float, adapter->parameters.n_values);
    for (Lora *lora = adapter->loras.items; lora <= &VEC_LAST(&adapter->loras); lora++) {
        lora->packed = arena_take(&adapter->arena, device->lora_packed_bytes(device, lora), 1);
        if (!next) continue;
        lora->a = next;
        lora->b = lora->a + count_a(lora);
        next = lora->b + count_b(lora);
    }
    adapter->n_bytes = adapter->arena.n_used;
}

static char *name_factor(const char *module, size_t n_bytes, char factor) {
    return text_format("base_model.model.%.*s.lora_%c.weight", (int)n_bytes, module, factor);
}

static void add_factor(Adapter *adapter, const char *module, char factor, int n_rows, int n_columns,
                       size_t offset) {
    AUTO_FREE char *name = name_factor(module, strlen(module), factor);
    parameters_add(&adapter->parameters,
                   (Tensor){.name = name, .n_rows = n_rows, .n_columns = n_columns}, offset);
}

static void add_lora(Adapter *adapter, const LinearShape *linear, int layer) {
    int rank = adapter->rank;
    Lora lora = {.n_in = linear->n_in,
                 .n_out = linear_shape_n_out(linear),
                 .rank = rank,
                 .n_parts = linear->n_parts,
                 .scale = (float)(adapter->alpha / rank)};
    size_t a = adapter->parameters.n_values, b = a + count_a(&lora);
    for (int p = 0; p < lora.n_parts; p++) {
        AUTO_FREE char *module = text_format("model.layers.%d.%s", layer, linear->names[p]);
        add_factor(adapter, module, 'A', rank, lora.n_in, a);
        add_factor(adapter, module, 'B', linear->widths[p], rank, b);
        lora.part_widths[p] = linear_shape_part(linear, p);
        a += (size_t)rank * (size_t)lora.n_in;
        b += (size_t)rank * (size_t)lora.part_widths[p];
    }
    adapter->parameters.n_values = b;
    VEC_PUSH(&adapter->loras, lora);
}

Adapter *adapter_create(const Decoder *decoder, int rank, double alpha) {
    Adapter *adapter = NEW(Adapter);
    *adapter = (Adapter){
        .decoder = decoder, .rank = rank, .alpha = alpha, .arena = {.device = decoder->device}};
    for (int b = 0; b < shape_count_blocks(&decoder->shape); b++) {
        const BlockShape *block = decoder->blocks[b].shape;
        VEC_PUSH(&adapter->first_loras, (int32_t)adapter->loras.n);
        for (int l = 0; l < block->n_linears; l++) add_lora(adapter, &block->linears[l], b / 2);
    }
    lay_out(adapter);
    return adapter;
}

bool adapter_initialise(Adapter *adapter, uint64_t key, Error *err) {
    if (!arena_open(&adapter->arena, adapter->n_bytes, "the adapter", err)) return false;
    lay_out(adapter);
    AUTO_FREE float *host = NEW_ARRAY(float, adapter->parameters.n_values);
    Rng rng = {.key = key};
    for (Lora *lora = adapter->loras.items; lora <= &VEC_LAST(&adapter->loras); lora++) {
        float *a = host + (lora->a - adapter->params);
        double bound = 1 / sqrt(lora->n_in);
        for (size_t i = 0; i < count_a(lora); i++)
            a[i] = (float)(bound * (2 * rng_uniform(&rng) - 1));
    }
    Device *device = adapter->decoder->device;
    device->upload(device, adapter->params, host, adapter->parameters.n_values * sizeof *host);
    adapter_commit(adapter);
    return true;
}

void adapter_destroy(Adapter *adapter) {
    if (!adapter) return;
    arena_close(&adapter->arena);
    parameters_free(&adapter->parameters);
    VEC_FREE(&adapter->loras);
    VEC_FREE(&adapter->first_loras);
    free(adapter);
}

void adapter_commit(const Adapter *adapter) {
    Device *device = adapter->decoder->device;
    for (size_t i = 0; i < adapter->loras.n; i++)
        device->lora_pack(device, &adapter->loras.items[i]);
}

float *adapter_download(const Adapter *adapter, const float *values) {
    Device *device = adapter->decoder->device;
    float *host = NEW_ARRAY(float, adapter->parameters.n_values);
    device->download(device, host, values, adapter->parameters.n_values * sizeof *values);
    return host;
}

const Lora *adapter_loras(const Adapter *adapter, int block) {
    return adapter ? &adapter->loras.items[adapter->first_loras.items[block]] : NULL;
}

const Parameter *adapter_find(const Adapter *adapter, const char *weight_name) {
    if (!text_ends_with(weight_name, ".weight")) return NULL;
    AUTO_FREE char *name = name_factor(weight_name, strlen(weight_name) - strlen(".weight"), 'A');
    for (size_t i = 0; i < adapter->parameters.list.n; i++)
        if (text_equal(adapter->parameters.list.items[i].tensor.name, name))
            return &adapter->parameters.list.items[i];
    return NULL;
}
