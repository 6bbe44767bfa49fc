/* loader.cpp: stands for libraries.c, and for the back end's calls of dlsym and dlerror, which the
 * build renames. They then find the stand-ins for cuBLAS and NCCL. */
#include <cublas_v2.h>
#include <map>
#include <string>
#ifdef EMULATE_NCCL
#include <nccl.h>
#endif

#include "kernels/cuda/libraries.h"
#include "tests/emulator/runtime.h"

namespace {

using Library = std::map<std::string, void *>;

#define SYMBOL(function)                                                                           \
    { #function, reinterpret_cast < void *>(function) }

Library *cublas() {
    using Gemm = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                                const void *, const void *, cudaDataType, int, const void *,
                                cudaDataType, int, const void *, void *, cudaDataType, int,
                                cublasComputeType_t, cublasGemmAlgo_t);
    static Library symbols = {
        SYMBOL(cublasCreate_v2),
        SYMBOL(cublasDestroy_v2),
        SYMBOL(cublasSetStream_v2),
        SYMBOL(cublasSetWorkspace_v2),
        SYMBOL(cublasSetMathMode),
        SYMBOL(cublasGetStatusString),
        SYMBOL(cublasGetProperty),
        {"cublasGemmEx", reinterpret_cast<void *>(static_cast<Gemm *>(cublasGemmEx))},
    };
    return &symbols;
}

Library *nccl() {
    static Library symbols = {
#ifdef EMULATE_NCCL
        SYMBOL(ncclGetVersion),   SYMBOL(ncclGetUniqueId),       SYMBOL(ncclCommInitRank),
        SYMBOL(ncclAllReduce),    SYMBOL(ncclCommGetAsyncError), SYMBOL(ncclCommFinalize),
        SYMBOL(ncclCommDestroy),  SYMBOL(ncclCommAbort),         SYMBOL(ncclGetErrorString),
        SYMBOL(ncclGetLastError), SYMBOL(ncclReduceScatter),     SYMBOL(ncclAllGather),
#endif
    };
    return &symbols;
}

} // namespace

extern "C" {

void *library_open(const char *name, const char *) {
    using emulator::machine;
    if (machine.has_cublas && name == "libcublas.so." + std::to_string(CUBLAS_VER_MAJOR))
        return cublas();
    return machine.has_nccl && name == std::string("libnccl.so.2") ? nccl() : nullptr;
}

void *emulated_dlsym(void *library, const char *name) {
    const Library &symbols = *static_cast<Library *>(library);
    auto found = symbols.find(name);
    return found == symbols.end() ? nullptr : found->second;
}

const char *emulated_dlerror() { return "no such library or symbol"; }
}
