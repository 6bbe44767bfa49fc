/* merge.h: writes a trained model as a Hugging Face one: a decoder with an adapter added into its
 * weights, W + scale B A, or a checkpoint of all the weights. It goes a tensor at a time from the
 * mapped files, which it only reads. */
#ifndef MODEL_FORMATS_MERGE_H
#define MODEL_FORMATS_MERGE_H
#include "engine/model/adapter.h"

/* What rounding lost, over the weights whose update is not zero. */
typedef struct {
    Dtype dtype;
    double unchanged; /* the share that is stored just as it would be with no update */
    double error;     /* the Euclidean norm of (stored - old) - update, over the update's */
    bool overflowed;  /* some weight is not finite as stored */
} Merge;

/* As config.json spells it, such as "bfloat16". */
const char *merge_dtype_name(Dtype dtype);
bool merge_parse_dtype(Dtype *dtype, const char *name, Error *err);

/* Writes model.safetensors and config.json into `folder`. Every tensor gets `dtype`. The
 * decoder is open but not loaded, on a device that computes in fp32. Fails with
 * `overflowed` set if a weight does not fit. */
bool merge_write(Merge *merge, Model model, Dtype dtype, const char *folder, Error *err);

#endif
