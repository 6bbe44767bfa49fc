/* linear.c: a frozen matrix and its adapter, in one parallel region. */
#include "kernels/cpu/vector/lora.h"
#include "kernels/cpu/vector/operations.h"

static void linear_forward(Device *device, Act *y, Act *lora_hidden, const Act *x,
                           const Act *residual, const Linear *linear, const Lora *lora, int n) {
    int n_out = linear->weight.n_out;
    Patches patches = patches_plan(n, n_out, FORWARD_BAND_ROWS);
#pragma omp parallel num_threads(matrix_team(device, &linear->weight, n))
    {
        if (lora) lora_down_forward((float *)lora_hidden, (const float *)x, lora, n);
#pragma omp for nowait
        for (int i = 0; i < patches.n_patches; i++) {
            Patch patch = patches_at(&patches, i);
            matrix_forward((float *)y, n_out, (const float *)x, (const float *)residual, linear,
                           patch);
            if (lora) lora_up_forward((float *)y, (const float *)lora_hidden, lora, patch);
        }
    }
}

typedef struct {
    float *matrix, *dlora_hidden;
} Scratch;

static Scratch carve_scratch(Carver *carver, Device *device, int n, int hidden_width) {
    Scratch scratch;
    scratch.matrix = matrix_carve_scratch(carver, device);
    scratch.dlora_hidden = carve_floats(carver, n, hidden_width);
    return scratch;
}

size_t ISA(linear_workspace_bytes)(Device *device, const Workload *workload) {
    Carver counter = {0};
    Lora widest = {.rank = workload->max_rank, .n_parts = LORA_MAX_PARTS};
    carve_scratch(&counter, device, workload->max_tokens, lora_hidden_width(&widest));
    return counter.used_bytes;
}

static void linear_backward(Device *device, Act *dx, float *da, float *db, const Act *dy,
                            const Act *x, const Act *lora_hidden, const Linear *linear,
                            const Lora *lora, int n) {
    const Matrix *weight = &linear->weight;
    Carver workspace = cpu_workspace(device);
    Scratch scratch = carve_scratch(&workspace, device, n, lora ? lora_hidden_width(lora) : 0);
    Patches patches = patches_plan(n, dx ? weight->n_in : 0, BACKWARD_BAND_ROWS);
#pragma omp parallel num_threads(matrix_team(device, weight, n))
    {
        if (lora) {
            lora_up_backward(scratch.dlora_hidden, (const float *)dy, lora, n);
            lora_add_gradients(da, db, (const float *)dy, (const float *)x, scratch.dlora_hidden,
                               (const float *)lora_hidden, lora, n);
        }
#pragma omp for schedule(dynamic) nowait
        for (int i = 0; i < patches.n_patches; i++) {
            Patch patch = patches_at(&patches, i);
            matrix_backward((float *)dx, (const float *)dy, weight->n_out, weight, weight->n_out,
                            patch, scratch.matrix);
            if (lora) lora_down_backward((float *)dx, scratch.dlora_hidden, lora, patch);
        }
    }
}

void ISA(install_linear)(Device *device) {
    device->linear_forward = linear_forward;
    device->linear_backward = linear_backward;
}
