/* device.cu: opens a GPU, and owns its memory, its stream and its first failure. */
#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/context.cuh"

/* Tensor cores take bf16 from this compute capability on. */
constexpr int MIN_CAPABILITY = 8;
/* NVIDIA's least driver for any toolkit of this major version. */
constexpr int CUDA_MAJOR = CUDART_VERSION / 1000, MIN_DRIVER = CUDA_MAJOR == 12 ? 525 : 580;
/* Left out of what is available, because the driver loads each kernel, cuBLAS's too, into GPU
 * memory only when it first runs. Graphs take their memory from here too. */
constexpr size_t CODE_BYTES = size_t{512} << 20;

void cuda_fail(CudaDevice *cuda, const char *what, const char *reason) {
    if (!cuda->failure[0]) snprintf(cuda->failure, sizeof cuda->failure, "%s: %s", what, reason);
}

bool cuda_check(CudaDevice *cuda, cudaError_t status, const char *what) {
    if (status != cudaSuccess) cuda_fail(cuda, what, cudaGetErrorString(status));
    return status == cudaSuccess;
}

void *cuda_workspace(CudaDevice *cuda, size_t n_bytes, const char *what) {
    if (n_bytes <= cuda->workspace_bytes) return cuda->workspace;
    cuda_fail(cuda, what, "the call is larger than any reserved workload");
    return nullptr;
}

void cuda_wait(CudaDevice *cuda) {
    cuda_check(cuda, cudaStreamSynchronize(cuda->stream), "running on the GPU");
}

static size_t available_bytes(Device *device) {
    size_t free_bytes = 0, total_bytes = 0;
    cuda_check(cuda_of(device), cudaMemGetInfo(&free_bytes, &total_bytes), "cudaMemGetInfo");
    return free_bytes - std::min(free_bytes, CODE_BYTES);
}

static void *alloc(Device *device, size_t n_bytes) {
    void *memory = nullptr;
    cudaError_t status = cudaMalloc(&memory, std::max<size_t>(n_bytes, 1));
    if (status == cudaErrorMemoryAllocation) {
        cudaGetLastError(); /* or the check of the next launch would find it */
        return nullptr;
    }
    return cuda_check(cuda_of(device), status, "cudaMalloc") ? memory : nullptr;
}

static void release(Device *device, void *memory) {
    if (!memory) return;
    cuda_wait(cuda_of(device));
    device->queue.forget_graphs(device); /* they may hold its address */
    cuda_check(cuda_of(device), cudaFree(memory), "cudaFree");
}

static void zero(Device *device, void *memory, size_t n_bytes) {
    CudaDevice *cuda = cuda_of(device);
    cuda_check(cuda, cudaMemsetAsync(memory, 0, n_bytes, cuda->stream), "cudaMemsetAsync");
}

static const char *sync_device(Device *device) {
    CudaDevice *cuda = cuda_of(device);
    cuda_wait(cuda);
    return cuda->failure[0] ? cuda->failure : nullptr;
}

/* The old workspace goes only once there is a new one, so that a refusal breaks nothing. */
static bool reserve(Device *device, const Workload *workload) {
    CudaDevice *cuda = cuda_of(device);
    size_t n_bytes = device->workspace_bytes(device, workload);
    if (n_bytes <= cuda->workspace_bytes) return true;
    void *larger = alloc(device, n_bytes);
    if (!larger) return false;
    release(device, cuda->workspace);
    cuda->workspace = larger;
    cuda->workspace_bytes = n_bytes;
    return true;
}

/* Accepts a partly opened device. Nobody is left to hear of a failure here. */
static void close_device(Device *device) {
    CudaDevice *cuda = cuda_of(device);
    if (cuda->stream) cuda_wait(cuda);
    blas_close(cuda);
    cuda_close_phases(cuda);
    release(device, cuda->workspace);
    cuda_close_graphs(cuda);
    cuda_close_transfers(cuda);
    if (cuda->stream) cudaStreamDestroy(cuda->stream);
    free(cuda);
}

static bool select_gpu(CudaDevice *cuda, int index) {
    char reason[256];
    int n_gpus = 0;
    cudaError_t status = cudaGetDeviceCount(&n_gpus);
    if (status != cudaSuccess) {
        bool is_old = status == cudaErrorInsufficientDriver;
        snprintf(reason, sizeof reason, "%s. This build, with CUDA %d, needs driver %d or later%s",
                 is_old ? "the NVIDIA driver is missing or too old" : cudaGetErrorString(status),
                 CUDA_MAJOR, MIN_DRIVER,
                 is_old && CUDA_MAJOR > 12 ? "; one with the CUDA Toolkit 12 needs only 525" : "");
        cuda_fail(cuda, "no usable GPU", reason);
        return false;
    }
    if (index < 0 || index >= n_gpus) {
        snprintf(reason, sizeof reason, "GPU %d was asked for, but CUDA sees %d", index, n_gpus);
        cuda_fail(cuda, "no such GPU", reason);
        return false;
    }
    cuda->index = index;
    return cuda_check(cuda, cudaSetDevice(index), "cannot take the GPU (see nvidia-smi)");
}

static bool read_properties(CudaDevice *cuda, int index) {
    cudaDeviceProp chip;
    if (!cuda_check(cuda, cudaGetDeviceProperties(&chip, index), "cudaGetDeviceProperties"))
        return false;
    snprintf(cuda->base.description, sizeof cuda->base.description, "%.96s (sm_%d%d)", chip.name,
             chip.major, chip.minor);
    for (size_t i = 0; i < sizeof chip.uuid.bytes; i++)
        snprintf(cuda->base.uuid + 2 * i, 3, "%02x", static_cast<uint8_t>(chip.uuid.bytes[i]));
    cuda->base.caps.small_tiles =
        chip.sharedMemPerMultiprocessor < 2 * (WIDE_TILE_BYTES + RESERVED_SHARED_BYTES);
    if (chip.major >= MIN_CAPABILITY) return true;
    cuda_fail(cuda, cuda->base.description, "bf16 needs a GPU of compute capability 8.0 or later");
    return false;
}

/* Never launched: check_code only asks the driver to load it. */
static __global__ void probe_kernel() {}

/* Otherwise the first launch would find out, after the weights were loaded. A driver compiles PTX
 * only if it is as new as the toolkit. */
static bool check_code(CudaDevice *cuda) {
    cudaFuncAttributes attributes;
    cudaError_t status =
        cudaFuncGetAttributes(&attributes, reinterpret_cast<const void *>(probe_kernel));
    if (status == cudaSuccess) return true;
    char reason[320];
    snprintf(reason, sizeof reason,
             "cannot load this build's kernels (%s). Install a driver for CUDA %d.%d or later, or "
             "build with a CUDA Toolkit that knows this GPU, and name it in "
             "$TWINROLL_CUDA_ARCHITECTURES",
             cudaGetErrorString(status), CUDA_MAJOR, CUDART_VERSION % 1000 / 10);
    cuda_fail(cuda, cuda->base.description, reason);
    return false;
}

static bool open_stream(CudaDevice *cuda) {
    return cuda_check(cuda, cudaStreamCreateWithFlags(&cuda->stream, cudaStreamNonBlocking),
                      "cudaStreamCreateWithFlags");
}

static void install_operations(Device *device) {
    device->close = close_device;
    device->available_bytes = available_bytes;
    device->alloc = alloc;
    device->release = release;
    device->zero = zero;
    device->sync = sync_device;
    device->reserve = reserve;
    cuda_install_weights(device);
    cuda_install_linear(device);
    cuda_install_norms(device);
    cuda_install_mlp(device);
    cuda_install_rope(device);
    cuda_install_gather(device);
    cuda_install_attention(device);
    cuda_install_delta_conv(device);
    cuda_install_delta_rule(device);
    cuda_install_gates(device);
    cuda_install_gradients(device);
    cuda_install_head(device);
    cuda_install_sampling(device);
    cuda_install_scoring(device);
    cuda_install_advantages(device);
    cuda_install_optimiser(device);
}

int cuda_device_count(void) {
    int n_gpus = 0;
    return cudaGetDeviceCount(&n_gpus) == cudaSuccess ? n_gpus : 0;
}

Device *cuda_device_open(int index, char why[DEVICE_MESSAGE_BYTES]) {
    auto *cuda = static_cast<CudaDevice *>(calloc(1, sizeof(CudaDevice)));
    if (!cuda) {
        snprintf(why, DEVICE_MESSAGE_BYTES, "out of host memory");
        return nullptr;
    }
    cuda_install_sizes(&cuda->base);
    if (select_gpu(cuda, index) && read_properties(cuda, index) && check_code(cuda) &&
        open_stream(cuda) && cuda_open_transfers(cuda) && cuda_open_graphs(cuda) &&
        cuda_open_phases(cuda) && blas_open(cuda))
        install_operations(&cuda->base);
    if (!cuda->failure[0]) return &cuda->base;
    snprintf(why, DEVICE_MESSAGE_BYTES, "%s", cuda->failure);
    close_device(&cuda->base);
    return nullptr;
}
