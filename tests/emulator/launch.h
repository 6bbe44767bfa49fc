/* launch.h: kernel launches. A launch checks its limits and runs to its end at once, a block at a
 * time in a random order. TWINROLL_EMULATOR_SEED, 1 by default, seeds all orders. */
#ifndef TESTS_EMULATOR_LAUNCH_H
#define TESTS_EMULATOR_LAUNCH_H
#include <cuda_runtime.h>
#include <functional>
#include <type_traits>

#include "tests/emulator/runtime.h"
#include "tests/emulator/trace.h"

namespace emulator {

struct Launch {
    const char *name;
    const void *kernel;
    dim3 grid, block;
    size_t shared_bytes;
    cudaStream_t stream;
};

/* `body` owns its arguments, since a graph may keep it. */
void launch_run(const Launch &launch, const std::function<void()> &body);

/* Returns a function of the kernel's own parameters, so that arguments are converted and evaluated
 * once, as they are by <<<>>>. */
template <typename... Parameters>
auto launcher(const char *name, void (*kernel)(Parameters...), dim3 grid, dim3 block,
              size_t shared_bytes, cudaStream_t stream) {
    static_assert((std::is_trivially_copyable_v<Parameters> && ...), "parameters are copied");
    Launch launch = {name,  reinterpret_cast<const void *>(kernel), grid, block, shared_bytes,
                     stream};
    return [=](Parameters... arguments) {
        (runtime_check_argument(name, arguments), ...);
        trace_launch(
            launch,
            {std::string_view(reinterpret_cast<const char *>(&arguments), sizeof arguments)...},
            [=] { kernel(arguments...); });
    };
}

} // namespace emulator

/* cuda_runtime.h shows this overload only to nvcc. */
template <typename... Parameters>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Parameters...), cudaFuncAttribute attr, int value) {
    return cudaFuncSetAttribute(reinterpret_cast<const void *>(kernel), attr, value);
}
#endif
