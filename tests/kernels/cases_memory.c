/* Cases for allocation, transfers and the device's account of itself. */
#include <string.h>

#include "tests/kernels/cases.h"

typedef struct {
    size_t n_bytes;
    Heads heads;
} Shape;

static void check_transfer(Rig *rig, const void *data) {
    const Shape *shape = data;
    Device *device = rig->device;
    size_t n = shape->n_bytes;
    uint8_t *want = rig_host(rig, n, 1), *sent = rig_host(rig, n, 1);
    for (size_t i = 0; i < n; i++) want[i] = sent[i] = (uint8_t)(1 + rig_below(rig, 255));
    uint8_t *memory = rig_upload(rig, sent, n);
    memset(sent, 0, n); /* the device must have finished with it */
    assert_memory_equal(rig_download(rig, memory, n), want, n);
    assert_true(device->peek(device, sent, memory, n));
    assert_memory_equal(sent, want, n);

    size_t first = n / 32 * 16, n_zeros = (n - first + 1) / 2;
    device->zero(device, memory + first, n_zeros);
    memset(want + first, 0, n_zeros);
    assert_memory_equal(rig_download(rig, memory, n), want, n);
}

static void check_alloc(Rig *rig, const void *data) {
    const Shape *shape = data;
    Device *device = rig->device;
    assert_true(device->available_bytes(device) > shape->n_bytes);
    assert_null(device->alloc(device, (size_t)1 << 60));
    void *memory = device->alloc(device, shape->n_bytes);
    assert_non_null(memory);
    assert_int_equal((uintptr_t)memory % 256, 0);
    device->release(device, memory);
    device->release(device, NULL);
}

static void check_workspace(Rig *rig, const void *data) {
    const Shape *shape = data;
    Device *device = rig->device;
    Workload small = {8, 8, 1, 64, .max_rank = 4, shape->heads};
    Workload large = {300, 900, 40, 512, .max_rank = 32, shape->heads};
    assert_null(device->check_heads(device, shape->heads));
    assert_true(device->workspace_bytes(device, &small) <= device->workspace_bytes(device, &large));
    assert_true(device->reserve(device, &small));
    assert_true(device->reserve(device, &large));
    assert_true(device->reserve(device, &small));
}

static void check_refused_heads(Rig *rig, const void *data) {
    const Shape *shape = data;
    assert_non_null(rig->device->check_heads(rig->device, shape->heads));
}

const Case memory_cases[] = {
    CASE(ON_ALL, transfer, .n_bytes = 1),
    CASE(ON_ALL, transfer, .n_bytes = 100003),
    CASE(ON_GPU, transfer, .n_bytes = 150000001),
    CASE(ON_ALL, alloc, .n_bytes = 1000),
    CASE(ON_ALL, workspace, .heads = {14, 2, 64}),
    CASE(ON_ALL, refused_heads, .heads = {4, 3, 64}),
    CASE(ON_ALL, refused_heads, .heads = {2, 1, 20}),
    {0},
};
