/* trace.h: a record of launches, from which tools/check-ptx gives a kernel's PTX the same inputs.
 *
 * If TWINROLL_EMULATOR_TRACE names a file, each launch outside a graph adds a line of JSON to it:
 * the kernel's address within the program, its sizes, its arguments' bytes in hexadecimal, and
 * `pointers`. That maps each device address among those bytes to the indices that it points to,
 * which are the leading int32s that are small and that the launch left unchanged. */
#ifndef TESTS_EMULATOR_TRACE_H
#define TESTS_EMULATOR_TRACE_H
#include <functional>
#include <string_view>
#include <vector>

namespace emulator {

struct Launch;

/* Calls launch_run, and records it if there is a trace. */
void trace_launch(const Launch &launch, const std::vector<std::string_view> &arguments,
                  const std::function<void()> &body);

} // namespace emulator
#endif
