/* Cases for the gradient's norm and for AdamW. */
#include "tests/kernels/cases.h"
#include "tests/kernels/tensor.h"

typedef struct {
    int n, step;
    double size; /* of the gradients */
    float max_norm;
    double bad; /* replaces one gradient */
} Shape;

typedef struct {
    Tensor params, moment1, moment2, grads, norm;
    AdamW options;
} State;

static State state_random(Rig *rig, const Shape *shape) {
    int n = shape->n;
    rig_reserve(rig, (Workload){0});
    State state = {.params = tensor_random(rig, AS_FLOAT, 1, n, 1)};
    double history = shape->step > 1 ? shape->size : 0;
    state.moment1 = tensor_random(rig, AS_FLOAT, 1, n, history);
    state.moment2 = tensor_random(rig, AS_FLOAT, 1, n, history);
    state.grads = tensor_random(rig, AS_FLOAT, 1, n, shape->size);
    state.norm = tensor_output(rig, AS_FLOAT, 1, 1);
    for (int i = 0; i < n; i++) state.moment2.want[i].value *= state.moment2.want[i].value;
    tensor_upload(rig, state.moment2);
    /* The rate and decay are large, so that their effects are far above the tolerance. */
    state.options = (AdamW){.rate = 0.1f,
                            .beta1 = 0.9f,
                            .beta2 = 0.999f,
                            .eps = 1e-8f,
                            .weight_decay = 0.2f,
                            .max_norm = shape->max_norm,
                            .correction1 = (float)(1 - pow(0.9, shape->step)),
                            .correction2 = (float)(1 - pow(0.999, shape->step))};
    return state;
}

static void update(Rig *rig, const State *state) {
    Device *device = rig->device;
    size_t n = tensor_size(state->params);
    device->grad_norm(device, state->norm.data, state->grads.data, n);
    device->adamw(device, state->params.data, state->moment1.data, state->moment2.data,
                  state->grads.data, state->norm.data, &state->options, n);
}

static void expect_state(Rig *rig, const State *state, double tolerance) {
    tensor_expect(rig, "moment1", state->moment1, tolerance);
    tensor_expect(rig, "moment2", state->moment2, tolerance);
    tensor_expect(rig, "params", state->params, tolerance);
    tensor_expect(rig, "grads", state->grads, EXACT);
}

static void check_adamw(Rig *rig, const void *data) {
    const Shape *shape = data;
    State state = state_random(rig, shape);
    /* The ends stand out, so that the norm misses them if a loop does. */
    state.grads.want[0].value = state.grads.want[shape->n - 1].value = 9 * shape->size;
    tensor_upload(rig, state.grads);
    update(rig, &state);

    const AdamW *o = &state.options;
    double norm = sqrt(real_dot(state.grads.want, state.grads.want, shape->n).value);
    double clip = o->max_norm > 0 ? fmin(1, o->max_norm / (norm + 1e-6)) : 1;
    state.norm.want[0].value = norm;
    for (int i = 0; i < shape->n; i++) {
        Real *param = &state.params.want[i], *m = &state.moment1.want[i];
        Real *v = &state.moment2.want[i];
        double grad = clip * state.grads.want[i].value;
        m->value *= o->beta1;
        v->value *= o->beta2;
        param->value *= 1 - (double)o->rate * o->weight_decay;
        real_add(m, (1.0 - o->beta1) * grad);
        real_add(v, (1.0 - o->beta2) * grad * grad);
        double divisor = o->correction1 * (sqrt(v->value / o->correction2) + o->eps);
        real_add_product(param, *m, -o->rate / divisor);
    }
    tensor_expect(rig, "norm", state.norm, FP32_ERROR);
    expect_state(rig, &state, FP32_ERROR);
}

static void check_skipped_update(Rig *rig, const void *data) {
    const Shape *shape = data;
    State state = state_random(rig, shape);
    state.grads.want[shape->n * 2 / 3].value = shape->bad;
    tensor_upload(rig, state.grads);
    tensor_upload(rig, state.norm); /* the poison would pass for a result */
    update(rig, &state);
    assert_false(isfinite(*(float *)rig_download(rig, state.norm.data, sizeof(float))));
    expect_state(rig, &state, EXACT);
}

const Case optimiser_cases[] = {
    CASE(ON_ALL, adamw, .n = 1, .step = 1, .size = 1),
    CASE(ON_ALL, adamw, .n = 1003, .step = 1, .size = 1, .max_norm = 1),
    CASE(ON_ALL, adamw, .n = 259, .step = 3, .size = 0.01, .max_norm = 1),
    CASE(ON_ALL, adamw, .n = 259, .step = 2, .size = 1e-8),
    CASE(ON_ALL, adamw, .n = 70001, .step = 40, .size = 1, .max_norm = 100),
    CASE(ON_GPU, adamw, .n = 9000001, .step = 2, .size = 1, .max_norm = 1000),
    CASE(ON_ALL, skipped_update, .n = 1003, .step = 2, .size = 1, .max_norm = 1, .bad = NAN),
    CASE(ON_ALL, skipped_update, .n = 20001, .step = 2, .size = 1, .bad = -INFINITY),
    {0},
};
