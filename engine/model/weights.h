/* weights.h: moves a checkpoint's tensors into an arena, under a prefix such as "model.layers.3.".
 *
 * With an arena that only counts, this checks every name and shape and moves nothing. After a
 * failure all calls do nothing, so a model is described as a plain list and checked once. */
#ifndef MODEL_WEIGHTS_H
#define MODEL_WEIGHTS_H
#include "engine/model/arena.h"
#include "engine/model/parameters.h"

/* Where the kernels read some of the parameters: a matrix, or else a vector with `shift` added. */
typedef struct {
    size_t offset;
    Matrix matrix;
    float *vector, shift;
    size_t n_values;
} WorkingCopy;

typedef VEC(WorkingCopy) WorkingCopies;

typedef struct {
    Safetensors *files;
    Arena *arena;
    Error *err;
    bool failed;
    char prefix[64];
    /* If set, how the files spell "model.", and the name that they give to the embeddings. */
    const char *root, *embedding_name;
    /* A hash of the signs of each Linear's first weights. It tells fine-tunes of one model apart,
     * yet survives sharding and a change of precision. */
    uint64_t fingerprint;

    size_t n_values; /* so far, among the parameters: the offset of whatever is read next */
    bool is_tuned;   /* so matrices are fp32, whatever they were stored as */
    /* Each may be NULL. */
    Safetensors *shards; /* whose values replace the files' */
    Parameters *parameters;
    WorkingCopies *copies;
} WeightReader;

/* The projections that are stacked into one Linear. Rows of zeros pad each to a multiple of 8. */
typedef struct {
    int n_in, n_parts;
    const char *names[LORA_MAX_PARTS];
    int widths[LORA_MAX_PARTS];
    bool has_bias;
} LinearShape;

static inline int linear_shape_part(const LinearShape *shape, int part) {
    return round_up(shape->widths[part], 8);
}

int linear_shape_n_out(const LinearShape *shape);

typedef struct {
    const char *name; /* of the tensor */
    int width;
    int n_taps;  /* unless 0, it is a depthwise convolution's weight, [width, 1, n_taps] */
    float shift; /* the kernels get the stored values plus this */
} VectorShape;

PRINTF_LIKE(2) void weights_enter(WeightReader *reader, const char *prefix_format, ...);

const float *weights_vector(WeightReader *reader, const VectorShape *shape);
/* These names are of modules, without ".weight" or ".bias". */
Matrix weights_table(WeightReader *reader, const char *name, int n_rows, int width);
Linear weights_linear(WeightReader *reader, const LinearShape *shape, bool folds);
Norm weights_norm(WeightReader *reader, const char *name, int width, float eps, bool has_bias);

/* Reads a size from a model's config.json. `fallback` 0 means that it must be there. */
bool config_size(int *out, const cJSON *config, const char *key, int fallback, int multiple,
                 Error *err);
/* The same for a positive number. */
bool config_positive(float *out, const cJSON *config, const char *key, float fallback, Error *err);

#endif
