#include "engine/model/formats/merge.h"

#include <assert.h>

#include "engine/model/families/family.h"
#include "engine/model/formats/hub.h"
#include "engine/model/formats/shards.h"
#include "engine/model/pass.h"
#include "kernels/dtype.h"

enum { BLOCK_ROWS = 32, FLUSH_BYTES = 64 << 20 };

static const char *const DTYPE_NAMES[] = {
    [DTYPE_F32] = "float32", [DTYPE_F16] = "float16", [DTYPE_BF16] = "bfloat16"};

const char *merge_dtype_name(Dtype dtype) { return DTYPE_NAMES[dtype]; }

bool merge_parse_dtype(Dtype *dtype, const char *name, Error *err) {
    for (size_t i = 0; i < COUNT_OF(DTYPE_NAMES); i++) {
        *dtype = (Dtype)i;
        if (text_equal(name, DTYPE_NAMES[i])) return true;
    }
    return error_set(err, "\"%s\" is none of bfloat16, float16 and float32", name);
}

/* The sums behind a Merge. */
typedef struct {
    size_t n_updated, n_unchanged;
    double update_squares, error_squares;
    bool overflowed;
} RoundingLoss;

static inline uint32_t bits_of(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Drops the lowest `n` bits, to the nearest and with ties to even. */
static inline uint32_t drop_bits(uint32_t bits, int n) {
    return (bits + (1U << (n - 1)) - 1 + (bits >> n & 1)) >> n;
}

static inline uint32_t narrow_to_half(float value) {
    uint32_t sign = bits_of(value) >> 16 & 0x8000;
    float size = fabsf(value);
    if (!(size < 0x1p16f)) return sign | 0x7c00;
    /* Subnormal halves are as far apart as the floats above 0.5, so that sum does the rounding. */
    if (size < 0x1p-14f) return sign | (bits_of(size + 0.5f) - bits_of(0.5f));
    return sign | drop_bits(bits_of(size) - ((127 - 15) << 23), 13);
}

static inline uint32_t encode(float value, Dtype dtype) {
    return dtype == DTYPE_BF16  ? drop_bits(bits_of(value), 16)
           : dtype == DTYPE_F16 ? narrow_to_half(value)
                                : bits_of(value);
}

static inline void store(char *out, Dtype dtype, size_t index, uint32_t bits) {
    uint16_t narrow = (uint16_t)bits;
    if (dtype == DTYPE_F32)
        memcpy(out + index * sizeof bits, &bits, sizeof bits);
    else
        memcpy(out + index * sizeof narrow, &narrow, sizeof narrow);
}

/* Rounds each new weight once, to the nearest with ties to even. It is old[i] + values[i], summed
 * in fp32, if those `are_updates`, and otherwise values[i]. Neither `out` nor `old` need be
 * aligned. */
static void round_weights(RoundingLoss *loss, void *out, Dtype out_dtype, const void *old,
                          Dtype old_dtype, const float *values, bool are_updates, size_t n) {
    RoundingLoss sums = *loss; /* a copy that `out` cannot alias stays in registers */
    for (size_t i = 0; i < n; i++) {
        float before = dtype_read(old, old_dtype, i),
              change = are_updates ? values[i] : values[i] - before;
        uint32_t bits = encode(are_updates ? before + change : values[i], out_dtype);
        store(out, out_dtype, i, bits);
        float after = dtype_read(&bits, out_dtype, 0), error = (after - before) - change;
        sums.overflowed |= !isfinite(error);
        if (change == 0) continue;
        sums.n_updated++;
        sums.n_unchanged += bits == encode(before, out_dtype);
        sums.update_squares += change * change;
        sums.error_squares += error * error;
    }
    *loss = sums;
}

/* A tensor of the base, and what training made of it, on the host. */
typedef struct {
    Tensor base;
    const float *a, *b; /* [rank, n_columns] and [n_rows, rank], or NULL */
    const float *tuned; /* or NULL */
} Item;

/* The device gives rows of scale B A: it puts rows of B through a Linear whose weight is scale A'.
 * Its ranks are padded with zeros to a width that the device takes. */
typedef struct {
    Arena arena;
    int rank, padded_rank;
    float scale;
    Linear linear;
    Act *rows, *product; /* [BLOCK_ROWS, padded_rank] and [BLOCK_ROWS, n_columns] */
    float *staged;       /* on the host, either operand */
    float *update;       /* on the host, the product */
} Expander;

static void lay_out(Expander *expander, int max_columns) {
    Arena *arena = &expander->arena;
    Matrix *weight = &expander->linear.weight;
    *weight = (Matrix){.n_out = max_columns, .n_in = expander->padded_rank, .dtype = DTYPE_F32};
    weight->data = arena_take(arena, arena->device->matrix_bytes(arena->device, weight), 1);
    expander->rows = arena_acts(arena, BLOCK_ROWS, expander->padded_rank);
    expander->product = arena_acts(arena, BLOCK_ROWS, max_columns);
}

/* The caller closes it, also after a failure. */
static bool expander_open(Expander *expander, const Adapter *adapter, Error *err) {
    Device *device = adapter->decoder->device;
    assert(device->act_bytes == sizeof(float));
    Workload workload = {0};
    pass_add_workload(&workload, adapter->decoder, &(PassSizes){.max_tokens = BLOCK_ROWS});
    int padded_rank = round_up(adapter->rank, 8);
    workload.max_width = MAX(workload.max_width, padded_rank);
    size_t width = (size_t)MAX(workload.max_width, BLOCK_ROWS);
    *expander = (Expander){.arena = {.device = device},
                           .rank = adapter->rank,
                           .padded_rank = padded_rank,
                           .scale = adapter->loras.items[0].scale,
                           .staged = NEW_ARRAY(float, width *(size_t)padded_rank),
                           .update = NEW_ARRAY(float, width *BLOCK_ROWS)};
    lay_out(expander, workload.max_width);
    if (!device_reserve(device, &workload, err) ||
        !arena_open(&expander->arena, expander->arena.n_used, "merging", err))
        return false;
    lay_out(expander, workload.max_width);
    return true;
}

static void expander_close(Expander *expander) {
    arena_close(&expander->arena);
    free(expander->staged);
    free(expander->update);
}

static void expander_start(Expander *expander, const Item *item) {
    Device *device = expander->arena.device;
    Matrix *weight = &expander->linear.weight;
    weight->n_out = item->base.n_columns;
    size_t n_columns = (size_t)weight->n_out, stride = (size_t)expander->padded_rank;
    for (size_t r = 0; r < (size_t)expander->rank; r++)
        for (size_t c = 0; c < n_columns; c++)
            expander->staged[c * stride + r] = expander->scale * item->a[r * n_columns + c];
    device->zero(device, weight->data, device->matrix_bytes(device, weight));
    device->matrix_fill(device, weight, expander->staged, DTYPE_F32, 0, weight->n_out);
}

/* Fills `update` with these rows of the item's. */
static void expander_run(Expander *expander, const Item *item, int first_row, int n_rows) {
    size_t n_bytes = (size_t)n_rows * (size_t)item->base.n_columns * sizeof(float);
    if (!item->a) {
        memset(expander->update, 0, n_bytes);
        return;
    }
    Device *device = expander->arena.device;
    size_t rank = (size_t)expander->rank, stride = (size_t)expander->padded_rank;
    for (size_t i = 0; i < (size_t)n_rows; i++)
        memcpy(expander->staged + i * stride, item->b + ((size_t)first_row + i) * rank,
               rank * sizeof(float));
    device->upload(device, expander->rows, expander->staged,
                   (size_t)n_rows * stride * sizeof(float));
    device->linear_forward(device, expander->product, NULL, expander->rows, NULL, &expander->linear,
                           NULL, n_rows);
    device->download(device, expander->update, expander->product, n_bytes);
}

typedef struct {
    const char *path;
    VEC(char) pending; /* not yet in the file */
    RoundingLoss loss;
} Output;

static bool flush(Output *output, Error *err) {
    bool ok = file_append(output->path, output->pending.items, output->pending.n, err);
    output->pending.n = 0;
    return ok;
}

static size_t row_bytes(const Tensor *tensor) {
    return tensor_bytes(tensor) / (size_t)MAX(tensor->n_rows, 1);
}

/* `expander` is NULL for a tuned tensor. */
static bool write_item(Output *output, Expander *expander, const Item *item, const Tensor *merged,
                       Error *err) {
    const Tensor *base = &item->base;
    if (item->a) expander_start(expander, item);
    for (int row = 0, end = MAX(base->n_rows, 1); row < end; row += BLOCK_ROWS) {
        int n_rows = MIN(BLOCK_ROWS, end - row);
        size_t n_bytes = (size_t)n_rows * row_bytes(merged);
        if (output->pending.n + n_bytes > FLUSH_BYTES && !flush(output, err)) return false;
        size_t at = output->pending.n;
        output->pending.n += n_bytes;
        VEC_RESERVE(&output->pending, output->pending.n);
        if (expander) expander_run(expander, item, row, n_rows);
        const float *values =
            expander ? expander->update : item->tuned + (size_t)row * (size_t)base->n_columns;
        round_weights(&output->loss, output->pending.items + at, merged->dtype,
                      (const char *)base->data + (size_t)row * row_bytes(base), base->dtype, values,
                      expander != NULL, (size_t)n_rows * (size_t)base->n_columns);
        if (output->loss.overflowed)
            return error_set(err, "the tensor %s is not finite in %s", base->name,
                             merge_dtype_name(merged->dtype));
    }
    return true;
}

static bool write_merged(Output *output, const Adapter *adapter, const Tensor *merged, Error *err) {
    const Parameters *base = &adapter->decoder->parameters;
    AUTO_FREE float *params = adapter_download(adapter, adapter->params);
    Expander expander;
    bool ok = expander_open(&expander, adapter, err);
    for (size_t i = 0; ok && i < base->list.n; i++) {
        Item item = {.base = base->list.items[i].tensor};
        const Parameter *factors = adapter_find(adapter, item.base.name);
        if (factors) item.a = params + factors[0].offset, item.b = params + factors[1].offset;
        ok = write_item(output, &expander, &item, &merged[i], err);
    }
    ok = ok && device_finish(adapter->decoder->device, err);
    expander_close(&expander);
    return ok;
}

static bool write_tuned(Output *output, const Decoder *decoder, const Tensor *merged, Error *err) {
    for (size_t i = 0; i < decoder->parameters.list.n; i++) {
        const Tensor *base = &decoder->parameters.list.items[i].tensor;
        AUTO_FREE float *tuned = NEW_ARRAY(float, tensor_count(base));
        if (!shards_join(decoder->shards, tuned, base, err) ||
            !write_item(output, NULL, &(Item){.base = *base, .tuned = tuned}, &merged[i], err))
            return false;
    }
    return true;
}

/* Writes what the decoder computes with, and nothing else. */
static bool write_weights(Output *output, Model model, Dtype dtype, Error *err) {
    const Parameters *base = &model.decoder->parameters;
    AUTO_FREE Tensor *merged = NEW_ARRAY(Tensor, base->list.n);
    for (size_t i = 0; i < base->list.n; i++) {
        merged[i] = base->list.items[i].tensor;
        merged[i].dtype = dtype;
    }
    AUTO_JSON cJSON *metadata = cJSON_CreateObject();
    cJSON_AddStringToObject(metadata, "format", "pt");
    return safetensors_write_header(output->path, merged, base->list.n, metadata, err) &&
           (model.adapter ? write_merged(output, model.adapter, merged, err)
                          : write_tuned(output, model.decoder, merged, err)) &&
           flush(output, err);
}

/* transformers casts the weights to the config's type. Older versions read torch_dtype. */
static bool write_config(const Decoder *decoder, Dtype dtype, const char *folder, Error *err) {
    AUTO_JSON cJSON *whole = NULL;
    AUTO_FREE char *base = hub_locate(decoder->name, err);
    if (!base || !json_read_in(&whole, base, "config.json", err)) return false;
    AUTO_JSON cJSON *config = family_text_config(whole);
    json_set(config, "dtype", cJSON_CreateString(merge_dtype_name(dtype)));
    json_set(config, "torch_dtype", cJSON_CreateString(merge_dtype_name(dtype)));
    json_set(config, "tie_word_embeddings", cJSON_CreateBool(decoder->shape.is_tied));
    return json_write_in(folder, "config.json", config, err);
}

bool merge_write(Merge *merge, Model model, Dtype dtype, const char *folder, Error *err) {
    AUTO_FREE char *path = path_join(folder, "model.safetensors");
    Output output = {.path = path};
    bool ok = write_weights(&output, model, dtype, err) &&
              write_config(model.decoder, dtype, folder, err);
    const RoundingLoss *loss = &output.loss;
    *merge = (Merge){
        .dtype = dtype,
        .unchanged = (double)loss->n_unchanged / (double)MAX(loss->n_updated, 1),
        .error = loss->update_squares > 0 ? sqrt(loss->error_squares / loss->update_squares) : 0,
        .overflowed = loss->overflowed};
    VEC_FREE(&output.pending);
    return ok;
}
