/* symbols.cuh: finds functions in the NVIDIA libraries that are loaded by name. */
#ifndef KERNELS_CUDA_SYMBOLS_CUH
#define KERNELS_CUDA_SYMBOLS_CUH
#include <dlfcn.h>

#include "kernels/cuda/libraries.h"

template <typename Function> static bool find(Function *&out, void *library, const char *name) {
    out = reinterpret_cast<Function *>(dlsym(library, name));
    return out != nullptr;
}

#endif
