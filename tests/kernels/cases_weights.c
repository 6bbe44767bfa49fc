/* Cases for the operations of full fine-tuning. The head's gradient is with the head. */
#include "tests/kernels/cases.h"
#include "tests/kernels/reference.h"

typedef struct {
    int n, n_out, n_in;
    int n_vectors; /* of a norm, in each row */
    Dtype dtype;
    bool folds;
} Shape;

static void check_linear_weight_gradients(Rig *rig, const void *data) {
    const Shape *shape = data;
    Device *device = rig->device;
    int n = shape->n, n_out = shape->n_out, n_in = shape->n_in;
    rig_reserve(rig, (Workload){.max_tokens = n, .max_width = n_out > n_in ? n_out : n_in});
    Tensor x = tensor_random(rig, AS_ACT, n, n_in, 1), dy = tensor_random(rig, AS_ACT, n, n_out, 1);
    Tensor dweight = tensor_random(rig, AS_FLOAT, n_out, n_in, 1);
    Tensor dbias = tensor_random(rig, AS_FLOAT, 1, n_out, 1);
    device->matrix_gradient(device, dweight.data, dy.data, x.data,
                            &(Matrix){n_out, n_in, .data = NULL}, n);
    device->bias_gradient(device, dbias.data, dy.data, n, n_out);
    for (int r = 0; r < n; r++) {
        real_add_row(dbias.want, (Real){1, 0}, tensor_row(dy, r), n_out);
        for (int o = 0; o < n_out; o++)
            real_add_row(tensor_row(dweight, o), tensor_row(dy, r)[o], tensor_row(x, r), n_in);
    }
    tensor_expect(rig, "dweight", dweight, product_error(rig, 0, 2));
    tensor_expect(rig, "dbias", dbias, FP32_ERROR);
}

static void check_norm_weight_gradients(Rig *rig, const void *data) {
    const Shape *shape = data;
    int n = shape->n, width = shape->n_in, stride = shape->n_vectors * width + shape->n_out;
    Heads heads = {shape->n_vectors, 1, shape->n_vectors > 1 ? width : 64};
    rig_reserve(rig, (Workload){.max_tokens = n, .max_width = stride, .heads = heads});
    Tensor x = tensor_random(rig, AS_ACT, n, stride, 0.1),
           dy = tensor_random(rig, AS_ACT, n, stride, 1);
    Tensor dweight = tensor_random(rig, AS_FLOAT, 1, width, 1);
    Norm norm = {tensor_random(rig, AS_FLOAT, 1, width, 1).data, NULL, width, 1e-2f};
    rig->device->rmsnorm_gradient(rig->device, dweight.data, dy.data, x.data, &norm,
                                  (Strided){n, shape->n_vectors, stride});
    for (int r = 0; r < n; r++)
        for (int at = 0; at < shape->n_vectors * width; at += width) {
            const Real *vector = tensor_row(x, r) + at;
            double rms = sqrt(real_dot(vector, vector, width).value / width + norm.eps);
            for (int i = 0; i < width; i++)
                real_add(&dweight.want[i], tensor_row(dy, r)[at + i].value * vector[i].value / rms);
        }
    tensor_expect(rig, "dweight", dweight, FP32_ERROR);
}

static void check_embedding_weight_gradients(Rig *rig, const void *data) {
    const Shape *shape = data;
    int n = shape->n, width = shape->n_in;
    rig_reserve(rig, (Workload){.max_tokens = n, .max_width = width});
    Tensor dy = tensor_random(rig, AS_ACT, n, width, 1);
    Tensor dtable = tensor_random(rig, AS_FLOAT, shape->n_out, width, 1);
    int32_t *ids = rig_host(rig, n, sizeof *ids);
    for (int r = 0; r < n; r++) {
        ids[r] = rig_below(rig, shape->n_out);
        real_add_row(tensor_row(dtable, ids[r]), (Real){1, 0}, tensor_row(dy, r), width);
    }
    rig->device->embedding_gradient(rig->device, dtable.data, dy.data, rig_indices(rig, ids, n), n,
                                    width);
    tensor_expect(rig, "dtable", dtable, FP32_ERROR);
}

/* A matrix that is packed on the device has the bytes of one that is filled from the host. */
static void check_matrix_pack(Rig *rig, const void *data) {
    const Shape *shape = data;
    Device *device = rig->device;
    Tensor unused, values = tensor_random(rig, AS_FLOAT, shape->n_out, shape->n_in, 1);
    Matrix like = {shape->n_out, shape->n_in, shape->dtype, NULL, shape->folds};
    Matrix packed = matrix_random_like(rig, &unused, like, shape->dtype);
    Matrix filled = matrix_random_like(rig, &unused, like, shape->dtype);
    device->matrix_pack(device, &packed, values.data);
    device->matrix_fill(device, &filled,
                        rig_peek(rig, values.data, tensor_size(values) * sizeof(float)), DTYPE_F32,
                        0, shape->n_out);
    size_t n_bytes = device->matrix_bytes(device, &packed);
    assert_memory_equal(rig_download(rig, packed.data, n_bytes),
                        rig_peek(rig, filled.data, n_bytes), n_bytes);
}

static void check_floats_shift(Rig *rig, const void *data) {
    const Shape *shape = data;
    Tensor from = tensor_random(rig, AS_FLOAT, 1, shape->n, 1),
           to = tensor_output(rig, AS_FLOAT, 1, shape->n);
    rig->device->floats_shift(rig->device, to.data, from.data, 1, shape->n);
    for (int i = 0; i < shape->n; i++) to.want[i].value = (float)from.want[i].value + 1.0f;
    tensor_expect(rig, "to", to, EXACT);
}

const Case weight_cases[] = {
    CASE(ON_ALL, linear_weight_gradients, .n = 1, .n_out = 8, .n_in = 8),
    CASE(ON_ALL, linear_weight_gradients, .n = 67, .n_out = 136, .n_in = 72),
    CASE(ON_ALL, linear_weight_gradients, .n = 1100, .n_out = 40, .n_in = 24),
    CASE(ON_ALL, linear_weight_gradients, .n = 3, .n_out = 2568, .n_in = 16),
    CASE(ON_HARDWARE, linear_weight_gradients, .n = 300, .n_out = 200, .n_in = 1096),
    CASE(ON_GPU, linear_weight_gradients, .n = 517, .n_out = 2560, .n_in = 1024),
    CASE(ON_ALL, norm_weight_gradients, .n = 1, .n_in = 8, .n_vectors = 1),
    CASE(ON_ALL, norm_weight_gradients, .n = 37, .n_in = 2568, .n_vectors = 1),
    CASE(ON_ALL, norm_weight_gradients, .n = 800, .n_out = 128, .n_in = 64, .n_vectors = 3),
    CASE(ON_GPU, norm_weight_gradients, .n = 1031, .n_out = 2048, .n_in = 128, .n_vectors = 32),
    CASE(ON_ALL, embedding_weight_gradients, .n = 1, .n_out = 3, .n_in = 8),
    CASE(ON_ALL, embedding_weight_gradients, .n = 70, .n_out = 31, .n_in = 264),
    CASE(ON_GPU, embedding_weight_gradients, .n = 2000, .n_out = 300, .n_in = 2560),
    CASE(ON_ALL, matrix_pack, .n_out = 1, .n_in = 8),
    CASE(ON_ALL, matrix_pack, .n_out = 203, .n_in = 264),
    CASE(ON_ALL, matrix_pack, .n_out = 21, .n_in = 1096, .folds = true),
    /* More than is staged for one copy, which ends within a row. */
    CASE(ON_GPU, matrix_pack, .n_out = 2560, .n_in = 4096, .folds = true),
    CASE(ON_ALL, floats_shift, .n = 8),
    CASE(ON_ALL, floats_shift, .n = 100008),
    {0},
};
