/* weights.h: moves a checkpoint's tensors into an arena, under a prefix such as "model.layers.3.".
 *
 * With an arena that only counts, this checks every name and shape and moves nothing. After a
 * failure all calls do nothing, so a model is described as a plain list and checked once. */
#ifndef MODEL_WEIGHTS_H
#define MODEL_WEIGHTS_H
#include "engine/model/arena.h"
#include "engine/model/formats/safetensors.h"

typedef struct {
    Safetensors *files;
    Arena *arena;
    Error *err;
    bool failed;
    char prefix[64];
    /* A hash of the signs of each Linear's first weights. It tells fine-tunes of one model apart,
     * yet survives sharding and a change of precision. */
    uint64_t fingerprint;
} WeightReader;

/* The projections that are stacked into one Linear. */
typedef struct {
    int n_in, n_parts;
    const char *names[LORA_MAX_PARTS];
    int widths[LORA_MAX_PARTS];
    bool has_bias;
} LinearShape;

int linear_shape_n_out(const LinearShape *shape);

PRINTF_LIKE(2) void weights_enter(WeightReader *reader, const char *prefix_format, ...);

/* Names are of modules, without ".weight" or ".bias". */
Matrix weights_table(WeightReader *reader, const char *name, int n_rows, int width);
Linear weights_linear(WeightReader *reader, const LinearShape *shape);
Norm weights_norm(WeightReader *reader, const char *name, int width, float eps, bool has_bias);

/* Reads a size from a model's config.json. `fallback` 0 means that it must be there. */
bool config_size(int *out, const cJSON *config, const char *key, int fallback, int multiple,
                 Error *err);
/* The same for a positive number. */
bool config_positive(float *out, const cJSON *config, const char *key, float fallback, Error *err);

#endif
