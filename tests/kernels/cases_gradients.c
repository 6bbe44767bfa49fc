/* Checks of the backward references themselves, against differences of the forward ones. */
#include <string.h>

#include "tests/kernels/cases.h"
#include "tests/kernels/reference.h"

typedef struct {
    int n;
    bool normed;
    LossKind loss;
} Shape;

/* A function of `x`, and of whatever else it needs. */
typedef struct Function Function;
struct Function {
    void (*forward)(const Function *);
    Tensor x, y, weight, a, b;
    Lora lora;
    HostRope rope;
    const int32_t *ends;
    TokenTarget target;
    TokenScore reference;
    const TeacherChoice *teachers;
};

static const Heads HEADS = {4, 2, 8};
static const double EPS = 0.1, TEMPERATURE = 0.6;
static const Objective OBJECTIVE = {.clip_low = 0.2f,
                                    .clip_high = 0.3f,
                                    .dual_clip = 3,
                                    .kl_weight = 0.25f,
                                    .entropy_weight = 0.15f,
                                    .scale = 1};

static Tensor random_like(Rig *rig, Tensor tensor) {
    return tensor_random(rig, AS_FLOAT, tensor.n_rows, tensor.width, 1);
}

static Function function_random(Rig *rig, void (*forward)(const Function *), int n, int n_in,
                                int n_out) {
    return (Function){.forward = forward,
                      .x = tensor_random(rig, AS_FLOAT, n, n_in, 1),
                      .y = tensor_output(rig, AS_FLOAT, n, n_out)};
}

static double weighted_output(const Function *function, Tensor dy) {
    memset(function->y.want, 0, tensor_size(dy) * sizeof(Real));
    function->forward(function);
    return real_dot(function->y.want, dy.want, (int)tensor_size(dy)).value;
}

/* `gradient` must be that of sum(y dy) by `input`, which is one of the function's tensors. */
static void expect_gradient(const Function *function, Tensor dy, Tensor input, Tensor gradient) {
    /* A central difference is off by about step^2 + 1e-14 / step, which is 1e-9. */
    const double step = 1e-5, tolerance = 1e-7;
    for (size_t i = 0; i < tensor_size(input); i++) {
        double centre = input.want[i].value, claimed = gradient.want[i].value;
        input.want[i].value = centre + step;
        double above = weighted_output(function, dy);
        input.want[i].value = centre - step;
        double slope = (above - weighted_output(function, dy)) / (2 * step);
        input.want[i].value = centre;
        if (!(fabs(slope - claimed) <= tolerance * (1 + fabs(slope))))
            fail_msg("derivative %zu is %.9g, but the difference gives %.9g", i, claimed, slope);
    }
}

static void linear(const Function *f) {
    reference_product(f->y, f->x, f->weight);
    reference_lora(f->y, f->x, f->a, f->b, &f->lora);
}

static void check_linear_gradient(Rig *rig, const void *data) {
    const Shape *shape = data;
    Function f = function_random(rig, linear, shape->n, 5, 9);
    f.lora = (Lora){.rank = 2, .n_parts = 3, .part_widths = {4, 2, 3}, .scale = 0.7f};
    f.weight = tensor_random(rig, AS_FLOAT, 9, 5, 1);
    f.a = tensor_random(rig, AS_FLOAT, 6, 5, 1);
    f.b = tensor_random(rig, AS_FLOAT, 9, 2, 1);
    Tensor dy = random_like(rig, f.y), dx = tensor_alias(rig, f.x);
    Tensor da = tensor_alias(rig, f.a), db = tensor_alias(rig, f.b);
    reference_product_backward(dx, dy, f.weight);
    reference_lora_backward(dx, da, db, dy, f.x, f.a, f.b, &f.lora);
    expect_gradient(&f, dy, f.x, dx);
    expect_gradient(&f, dy, f.a, da);
    expect_gradient(&f, dy, f.b, db);
}

static void rmsnorm(const Function *f) { reference_rmsnorm(f->y, f->x, f->weight, EPS); }

static void check_rmsnorm_gradient(Rig *rig, const void *data) {
    const Shape *shape = data;
    Function f = function_random(rig, rmsnorm, shape->n, 7, 7);
    f.weight = tensor_random(rig, AS_FLOAT, 1, 7, 1);
    Tensor dy = random_like(rig, f.y), dx = tensor_alias(rig, f.x);
    reference_rmsnorm_backward(dx, dy, f.x, f.weight, EPS);
    expect_gradient(&f, dy, f.x, dx);
}

static void swiglu(const Function *f) { reference_swiglu(f->y, f->x); }

static void check_swiglu_gradient(Rig *rig, const void *data) {
    const Shape *shape = data;
    Function f = function_random(rig, swiglu, shape->n, 10, 5);
    Tensor dy = random_like(rig, f.y), dx = tensor_alias(rig, f.x);
    reference_swiglu_backward(dx, dy, f.x);
    expect_gradient(&f, dy, f.x, dx);
}

static void rope(const Function *f) { reference_rope(f->y, f->x, &f->rope); }

static void check_rope_gradient(Rig *rig, const void *data) {
    const Shape *shape = data;
    int width = heads_qkv_width(HEADS);
    Function f = function_random(rig, rope, shape->n, width, width);
    f.rope = (HostRope){HEADS, tensor_random(rig, AS_FLOAT, shape->n, HEADS.dim, 1),
                        rig_permutation(rig, shape->n), .eps = EPS};
    if (shape->normed) {
        f.rope.query_weight = tensor_random(rig, AS_FLOAT, 1, HEADS.dim, 1).want;
        f.rope.key_weight = tensor_random(rig, AS_FLOAT, 1, HEADS.dim, 1).want;
    }
    Tensor dy = random_like(rig, f.y), dx = tensor_alias(rig, f.x);
    reference_rope_backward(dx, dy, f.x, &f.rope);
    expect_gradient(&f, dy, f.x, dx);
}

static void tree(const Function *f) { reference_tree(f->y, f->a, f->x, f->ends, HEADS); }

static void check_tree_gradient(Rig *rig, const void *data) {
    static const int32_t ends[] = {6, 4, 3, 4, 6, 6, 7};
    const Shape *shape = data;
    assert_int_equal(shape->n, sizeof ends / sizeof *ends);
    Function f =
        function_random(rig, tree, shape->n, heads_qkv_width(HEADS), heads_query_width(HEADS));
    f.a = tensor_output(rig, AS_FLOAT, shape->n, HEADS.n_query); /* takes the unused lse */
    f.ends = ends;
    Tensor dy = random_like(rig, f.y), dx = tensor_alias(rig, f.x);
    reference_tree_backward(dx, dy, f.x, ends, HEADS);
    expect_gradient(&f, dy, f.x, dx);
}

static double score_loss(const Function *f, Tensor dlogits) {
    Real score[SCORE_WIDTH];
    HostRow row = {f->x.want, f->x.width, TEMPERATURE};
    reference_score(score, dlogits.want, &row, &f->target, &f->reference, f->teachers, &OBJECTIVE);
    return score[SCORE_LOSS].value;
}

static void loss(const Function *f) { f->y.want->value = score_loss(f, f->a); }

/* Random ratios and advantages of these sizes fall in every branch of the loss. */
static void check_loss_gradient(Rig *rig, const void *data) {
    const Shape *shape = data;
    for (int trial = 0; trial < shape->n; trial++) {
        Function f = function_random(rig, loss, 1, 5, 1);
        HostRow row = {f.x.want, f.x.width, TEMPERATURE};
        f.target.choice = rig_below(rig, row.n_choices);
        double logprob = f.x.want[f.target.choice].value / TEMPERATURE - reference_log_total(&row);
        /* The teacher's probabilities must sum to 1 more exactly than floats' logarithms allow. */
        const TeacherChoice listed[] = {{1, trial % 2 ? 0 : -INFINITY}, {3, -INFINITY}};
        f.teachers = listed;
        f.target.teacher = (Teacher){0, 2, trial % 2 ? -INFINITY : 0};
        f.target.loss = shape->loss;
        f.target.weight = 1;
        f.target.bonus_scale = 0.7f;
        f.target.min_logprob = -INFINITY;
        f.target.advantage = (float)rig_normal(rig);
        f.target.behaviour_logprob = (float)(logprob + rig_normal(rig));
        f.reference.logprob = (float)(logprob + 2 * rig_normal(rig));
        f.a = tensor_alias(rig, f.x); /* takes the unused gradients */
        Tensor dy = tensor_alias(rig, f.y), dx = tensor_alias(rig, f.x);
        dy.want->value = 1;
        score_loss(&f, dx);
        expect_gradient(&f, dy, f.x, dx);
    }
}

const Case gradient_cases[] = {
    CASE(ON_CPU, linear_gradient, .n = 3),
    CASE(ON_CPU, rmsnorm_gradient, .n = 3),
    CASE(ON_CPU, swiglu_gradient, .n = 3),
    CASE(ON_CPU, rope_gradient, .n = 3),
    CASE(ON_CPU, rope_gradient, .n = 3, .normed = true),
    CASE(ON_CPU, tree_gradient, .n = 7),
    CASE(ON_CPU, loss_gradient, .n = 100),
    CASE(ON_CPU, loss_gradient, .n = 4, .loss = LOSS_DISTILLATION),
    {0},
};
