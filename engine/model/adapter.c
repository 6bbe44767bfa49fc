#include "engine/model/adapter.h"

#include <math.h>

#include "engine/base/rng.h"

static int count_loras(const Adapter *adapter) {
    return adapter->decoder->shape.n_layers * N_LINEARS;
}

static size_t count_a(const Lora *lora) {
    return (size_t)lora->n_parts * (size_t)lora->rank * (size_t)lora->n_in;
}

static size_t count_b(const Lora *lora) { return (size_t)lora->n_out * (size_t)lora->rank; }

static void lay_out(Adapter *adapter) {
    Device *device = adapter->decoder->device;
    float *next = adapter->params = ARENA_ARRAY(&adapter->arena, float, adapter->n_params);
    for (Lora *lora = adapter->loras; lora < adapter->loras + count_loras(adapter); lora++) {
        lora->packed = arena_take(&adapter->arena, device->lora_packed_bytes(device, lora), 1);
        if (!next) continue;
        lora->a = next;
        lora->b = lora->a + count_a(lora);
        next = lora->b + count_b(lora);
    }
    adapter->n_bytes = adapter->arena.n_used;
}

Adapter *adapter_create(const Decoder *decoder, int rank, double alpha) {
    Adapter *adapter = NEW(Adapter);
    *adapter = (Adapter){
        .decoder = decoder, .rank = rank, .alpha = alpha, .arena = {.device = decoder->device}};
    adapter->loras = NEW_ARRAY(Lora, count_loras(adapter));
    for (int i = 0; i < count_loras(adapter); i++) {
        const LinearShape *linear = &decoder->shape.linears[i % N_LINEARS];
        Lora *lora = &adapter->loras[i];
        *lora = (Lora){.n_in = linear->n_in,
                       .n_out = linear_shape_n_out(linear),
                       .rank = rank,
                       .n_parts = linear->n_parts,
                       .scale = (float)(alpha / rank)};
        memcpy(lora->part_widths, linear->widths, sizeof linear->widths);
        adapter->n_params += count_a(lora) + count_b(lora);
    }
    lay_out(adapter);
    return adapter;
}

bool adapter_initialise(Adapter *adapter, uint64_t key, Error *err) {
    if (!arena_open(&adapter->arena, adapter->n_bytes, "the adapter", err)) return false;
    lay_out(adapter);
    AUTO_FREE float *host = NEW_ARRAY(float, adapter->n_params);
    Rng rng = {.key = key};
    for (Lora *lora = adapter->loras; lora < adapter->loras + count_loras(adapter); lora++) {
        float *a = host + (lora->a - adapter->params);
        double bound = 1 / sqrt(lora->n_in);
        for (size_t i = 0; i < count_a(lora); i++)
            a[i] = (float)(bound * (2 * rng_uniform(&rng) - 1));
    }
    Device *device = adapter->decoder->device;
    device->upload(device, adapter->params, host, adapter->n_params * sizeof *host);
    adapter_commit(adapter);
    return true;
}

void adapter_destroy(Adapter *adapter) {
    if (!adapter) return;
    arena_close(&adapter->arena);
    free(adapter->loras);
    free(adapter);
}

void adapter_commit(const Adapter *adapter) {
    Device *device = adapter->decoder->device;
    for (int i = 0; i < count_loras(adapter); i++) device->lora_pack(device, &adapter->loras[i]);
}

float *adapter_download(const Adapter *adapter, const float *values) {
    Device *device = adapter->decoder->device;
    float *host = NEW_ARRAY(float, adapter->n_params);
    device->download(device, host, values, adapter->n_params * sizeof *values);
    return host;
}

const Lora *adapter_lora(const Adapter *adapter, int layer, LinearId linear_id) {
    return adapter ? &adapter->loras[layer * N_LINEARS + (int)linear_id] : NULL;
}

LoraPart adapter_part(const Adapter *adapter, const Lora *lora, int part) {
    size_t rank = (size_t)lora->rank;
    LoraPart at = {(size_t)(lora->a - adapter->params), (size_t)(lora->b - adapter->params)};
    for (int p = 0; p < part; p++) {
        at.a += rank * (size_t)lora->n_in;
        at.b += rank * (size_t)lora->part_widths[p];
    }
    return at;
}
