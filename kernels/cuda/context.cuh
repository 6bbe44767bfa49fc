/* context.cuh: the state behind a CUDA Device, and the host helpers that all its operations use. */
#ifndef KERNELS_CUDA_CONTEXT_CUH
#define KERNELS_CUDA_CONTEXT_CUH
#include <cuda_bf16.h>
#include <cuda_runtime.h>
#include <dlfcn.h>

#include "kernels/cuda/libraries.h"
#include "kernels/cuda/sizes.h"

using bf16 = __nv_bfloat16;

struct Blas;
struct Graphs;
struct Phases;
struct Transfers;

constexpr size_t CUDA_STAGING_BYTES = size_t{16} << 20;

/* Of a multiprocessor's shared memory, the driver takes this much for each block. */
constexpr size_t RESERVED_SHARED_BYTES = 1 << 10;
/* Attention's usual forward tile, for heads of 128. */
constexpr size_t WIDE_TILE_BYTES = 64 << 10;

struct CudaDevice {
    Device base;
    int index;           /* of the GPU */
    cudaStream_t stream; /* all work goes here */
    Blas *blas;
    Graphs *graphs;
    Phases *phases;
    Transfers *transfers;
    void *workspace;
    size_t workspace_bytes;
    char failure[DEVICE_MESSAGE_BYTES]; /* the first; empty while all is well */
};

static inline CudaDevice *cuda_of(Device *device) { return reinterpret_cast<CudaDevice *>(device); }
static inline bf16 *bf16_of(Act *acts) { return reinterpret_cast<bf16 *>(acts); }
static inline const bf16 *bf16_of(const Act *acts) { return reinterpret_cast<const bf16 *>(acts); }

/* Keeps "what: reason" as the device's failure, unless it has one. */
void cuda_fail(CudaDevice *cuda, const char *what, const char *reason);
/* Whether `status` is success; if not, it becomes the failure of `what`. */
bool cuda_check(CudaDevice *cuda, cudaError_t status, const char *what);
/* Waits for the stream. */
void cuda_wait(CudaDevice *cuda);
/* The start of the workspace, aligned to 256 bytes, whose contents no operation may rely on
 * finding. If less than `n_bytes` was reserved, `what` fails and this returns NULL. */
void *cuda_workspace(CudaDevice *cuda, size_t n_bytes, const char *what);
/* Pinned host memory, at most CUDA_STAGING_BYTES, to fill and at once pass to `cuda_send`. */
void *cuda_stage(CudaDevice *cuda, size_t n_bytes);
void cuda_send(CudaDevice *cuda, void *memory, const void *staged, size_t n_bytes);

/* Finds a function in a library that `library_open` loaded. */
template <typename Function> static bool find(Function *&out, void *library, const char *name) {
    out = reinterpret_cast<Function *>(dlsym(library, name));
    return out != nullptr;
}

/* Closing accepts what did not open. */
bool cuda_open_graphs(CudaDevice *cuda);
void cuda_close_graphs(CudaDevice *cuda);
bool cuda_open_phases(CudaDevice *cuda);
void cuda_close_phases(CudaDevice *cuda);
bool cuda_open_transfers(CudaDevice *cuda);
void cuda_close_transfers(CudaDevice *cuda);

/* Each file of operations fills its entries of the Device. */

void cuda_install_attention(Device *device);
void cuda_install_delta_conv(Device *device);
void cuda_install_delta_rule(Device *device);
void cuda_install_gates(Device *device);
void cuda_install_gradients(Device *device);
void cuda_install_linear(Device *device);
void cuda_install_mlp(Device *device);
void cuda_install_weights(Device *device);
void cuda_install_norms(Device *device);
void cuda_install_rope(Device *device);
void cuda_install_gather(Device *device);
void cuda_install_head(Device *device);
void cuda_install_sampling(Device *device);
void cuda_install_scoring(Device *device);
void cuda_install_advantages(Device *device);
void cuda_install_optimiser(Device *device);

#endif
