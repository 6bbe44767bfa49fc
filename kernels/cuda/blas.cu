#include "kernels/cuda/blas.cuh"

#include <cstdio>
#include <cstdlib>
#include <cublas_v2.h>

/* What NVIDIA recommends for Hopper; earlier chips need less. */
constexpr size_t BLAS_WORKSPACE_BYTES = size_t{32} << 20;

using GemmEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                              const void *, const void *, cudaDataType, int, const void *,
                              cudaDataType, int, const void *, void *, cudaDataType, int,
                              cublasComputeType_t, cublasGemmAlgo_t);
/* The header overloads this name, so decltype needs the cast, which compiles only on a match. */
using GemmExPointer = decltype(static_cast<GemmEx *>(cublasGemmEx));

struct Blas {
    decltype(&cublasCreate_v2) create;
    decltype(&cublasDestroy_v2) destroy;
    decltype(&cublasSetStream_v2) set_stream;
    decltype(&cublasSetWorkspace_v2) set_workspace;
    decltype(&cublasSetMathMode) set_math_mode;
    decltype(&cublasGetStatusString) status_string;
    decltype(&cublasGetProperty) get_property;
    GemmExPointer gemm;
    cublasHandle_t handle;
    void *workspace;
};

static bool blas_check(CudaDevice *cuda, cublasStatus_t status, const char *what) {
    if (status != CUBLAS_STATUS_SUCCESS) cuda_fail(cuda, what, cuda->blas->status_string(status));
    return status == CUBLAS_STATUS_SUCCESS;
}

static bool load_library(Blas *blas, char why[DEVICE_MESSAGE_BYTES]) {
    char name[32], needed[32];
    snprintf(name, sizeof name, "libcublas.so.%d", CUBLAS_VER_MAJOR);
    snprintf(needed, sizeof needed, "libcublasLt.so.%d", CUBLAS_VER_MAJOR);
    void *library = library_open(name, needed);
    if (library && find(blas->create, library, "cublasCreate_v2") &&
        find(blas->destroy, library, "cublasDestroy_v2") &&
        find(blas->set_stream, library, "cublasSetStream_v2") &&
        find(blas->set_workspace, library, "cublasSetWorkspace_v2") &&
        find(blas->set_math_mode, library, "cublasSetMathMode") &&
        find(blas->status_string, library, "cublasGetStatusString") &&
        find(blas->get_property, library, "cublasGetProperty") &&
        find(blas->gemm, library, "cublasGemmEx"))
        return true;
    snprintf(why, DEVICE_MESSAGE_BYTES,
             "install that of the CUDA Toolkit %d, or add its folder to LD_LIBRARY_PATH (%s)",
             CUBLAS_VER_MAJOR, dlerror());
    return false;
}

bool cublas_version(char answer[DEVICE_MESSAGE_BYTES]) {
    Blas blas;
    if (!load_library(&blas, answer)) return false;
    int major = 0, minor = 0, patch = 0;
    blas.get_property(MAJOR_VERSION, &major);
    blas.get_property(MINOR_VERSION, &minor);
    blas.get_property(PATCH_LEVEL, &patch);
    snprintf(answer, DEVICE_MESSAGE_BYTES, "cuBLAS %d.%d.%d", major, minor, patch);
    return true;
}

bool blas_open(CudaDevice *cuda) {
    Blas *blas = cuda->blas = static_cast<Blas *>(calloc(1, sizeof(Blas)));
    if (!blas) {
        cuda_fail(cuda, "cuBLAS", "out of host memory");
        return false;
    }
    char why[DEVICE_MESSAGE_BYTES];
    if (!load_library(blas, why)) {
        cuda_fail(cuda, "cannot load cuBLAS", why);
        return false;
    }
    /* The workspace follows the stream, since setting a stream resets it. The math mode keeps the
     * partial sums of a split product in fp32. */
    return blas_check(cuda, blas->create(&blas->handle), "cublasCreate") &&
           blas_check(cuda, blas->set_stream(blas->handle, cuda->stream), "cublasSetStream") &&
           cuda_check(cuda, cudaMalloc(&blas->workspace, BLAS_WORKSPACE_BYTES),
                      "allocating cuBLAS's workspace") &&
           blas_check(cuda,
                      blas->set_workspace(blas->handle, blas->workspace, BLAS_WORKSPACE_BYTES),
                      "cublasSetWorkspace") &&
           blas_check(
               cuda,
               blas->set_math_mode(blas->handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
               "cublasSetMathMode");
}

void blas_close(CudaDevice *cuda) {
    Blas *blas = cuda->blas;
    if (!blas) return;
    if (blas->handle) blas->destroy(blas->handle);
    if (blas->workspace) cudaFree(blas->workspace);
    free(blas);
    cuda->blas = nullptr;
}

/* cuBLAS is column-major and so sees every array transposed: it computes out' = W in' with
 * CUBLAS_OP_T, and out' = W' in' with CUBLAS_OP_N. */
static void multiply(CudaDevice *cuda, void *out, cudaDataType out_type, const bf16 *in,
                     BlasWeights w, cublasOperation_t operation, int n, bool accumulate) {
    const float alpha = 1.0f, beta = accumulate ? 1.0f : 0.0f;
    int out_width = operation == CUBLAS_OP_T ? w.n_out : w.n_in;
    int in_width = operation == CUBLAS_OP_T ? w.n_in : w.n_out;
    cublasStatus_t status =
        cuda->blas->gemm(cuda->blas->handle, operation, CUBLAS_OP_N, out_width, n, in_width, &alpha,
                         w.data, CUDA_R_16BF, w.stride, in, CUDA_R_16BF, in_width, &beta, out,
                         out_type, out_width, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    blas_check(cuda, status, "cublasGemmEx");
}

void blas_forward(CudaDevice *cuda, bf16 *y, const bf16 *x, BlasWeights w, int n, bool accumulate) {
    multiply(cuda, y, CUDA_R_16BF, x, w, CUBLAS_OP_T, n, accumulate);
}

void blas_forward_fp32(CudaDevice *cuda, float *y, const bf16 *x, BlasWeights w, int n) {
    multiply(cuda, y, CUDA_R_32F, x, w, CUBLAS_OP_T, n, false);
}

void blas_backward(CudaDevice *cuda, bf16 *dx, const bf16 *dy, BlasWeights w, int n,
                   bool accumulate) {
    multiply(cuda, dx, CUDA_R_16BF, dy, w, CUBLAS_OP_N, n, accumulate);
}

/* To cuBLAS this is dw' = x' dy. */
void blas_gradient(CudaDevice *cuda, float *dw, const bf16 *dy, int dy_stride, const bf16 *x,
                   int n_out, int n_in, int n) {
    const float one = 1.0f;
    cublasStatus_t status =
        cuda->blas->gemm(cuda->blas->handle, CUBLAS_OP_N, CUBLAS_OP_T, n_in, n_out, n, &one, x,
                         CUDA_R_16BF, n_in, dy, CUDA_R_16BF, dy_stride, &one, dw, CUDA_R_32F, n_in,
                         CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    blas_check(cuda, status, "cublasGemmEx");
}
