/* linear.c: a matrix and its LoRA, in one parallel region. */
#include "kernels/cpu/vector/lora.h"
#include "kernels/cpu/vector/operations.h"

/* y [n, n_out] = x [n, n_in] W' + bias + residual + lora_hidden B'. Overwrites y and `lora_hidden`.
 * Threads share out macro-tiles of y. */
static void linear_forward(Device *device, Act *y, Act *lora_hidden, const Act *x,
                           const Act *residual, const Linear *linear, const Lora *lora, int n) {
    int n_out = linear->weight.n_out;
    Tiling tiling = tiling_plan(n, n_out, FORWARD_BAND_ROWS);
#pragma omp parallel num_threads(matrix_team(device, &linear->weight, n))
    {
        if (lora) lora_shrink_forward((float *)lora_hidden, (const float *)x, lora, n);
#pragma omp for nowait
        for (int i = 0; i < tiling.n_macro_tiles; i++) {
            MacroTile macro = tiling_at(&tiling, i);
            ExtraTerm extra = {0};
            if (lora) extra = lora_expand_forward((const float *)lora_hidden, lora, macro);
            matrix_forward((float *)y, n_out, (const float *)x, (const float *)residual, linear,
                           macro, extra);
        }
    }
}

typedef struct {
    float *matrix, *dlora_hidden;
} Scratch;

static Scratch alloc_scratch(Bump *bump, Device *device, int n, int hidden_width) {
    Scratch scratch;
    scratch.matrix = matrix_alloc_scratch(bump, device);
    scratch.dlora_hidden = bump_floats(bump, n, hidden_width);
    return scratch;
}

size_t ISA(linear_workspace_bytes)(Device *device, const Workload *workload) {
    Bump counter = {0};
    Lora widest = {.rank = workload->max_rank, .n_parts = LORA_MAX_PARTS};
    alloc_scratch(&counter, device, workload->max_tokens, lora_hidden_width(&widest));
    return counter.used_bytes;
}

/* dx [n, n_in] = dy [n, n_out] W + dlora_hidden A, overwritten. da [n_parts rank, n_in] +=
 * dlora_hidden' x, and db [n_out, rank] += dy' lora_hidden. */
static void linear_backward(Device *device, Act *dx, float *da, float *db, const Act *dy,
                            const Act *x, const Act *lora_hidden, const Linear *linear,
                            const Lora *lora, int n) {
    const Matrix *weight = &linear->weight;
    Bump workspace = cpu_workspace(device);
    Scratch scratch = alloc_scratch(&workspace, device, n, lora ? lora_hidden_width(lora) : 0);
    int team = matrix_team(device, weight, n);
    Tiling tiling = tiling_plan_backward(n, dx ? weight->n_in : 0, team);
#pragma omp parallel num_threads(team)
    {
        if (lora) {
            lora_shrink_backward(scratch.dlora_hidden, (const float *)dy, lora, n);
            lora_add_gradients(da, db, (const float *)dy, (const float *)x, scratch.dlora_hidden,
                               (const float *)lora_hidden, lora, n, scratch.matrix);
        }
#pragma omp for schedule(dynamic) nowait
        for (int i = 0; i < tiling.n_macro_tiles; i++) {
            MacroTile macro = tiling_at(&tiling, i);
            ExtraTerm extra = {0};
            if (lora) extra = lora_expand_backward(scratch.dlora_hidden, lora, macro);
            matrix_backward((float *)dx, (const float *)dy, weight->n_out, weight, weight->n_out,
                            macro, extra, scratch.matrix);
        }
    }
}

void ISA(install_linear)(Device *device) {
    device->linear_forward = linear_forward;
    device->linear_backward = linear_backward;
}
