#pragma once

#include <cstdint>

#include "plait/function_ref.h"

/// How a CPU kernel uses the threads that Plait's kernels share.
namespace plait::cpu {

/// The threads that the running kernel may use.
int thread_count();

/// Cuts `[0, count)` into one range for each thread, none shorter than `grain`, and calls
/// `body(begin, end)` on each. The cuts depend on the arguments and `thread_count()` alone. Inside
/// `body`, libraries and nested calls use one thread. An exception comes out of the call.
void parallel_for(std::int64_t count, std::int64_t grain,
                  FunctionRef<void(std::int64_t, std::int64_t)> body);

/// The grain for items that each cost about as much as adding `elements` floats.
constexpr std::int64_t grain_for(std::int64_t elements) {
  constexpr std::int64_t kElementsWorthAThread = 32768;
  return kElementsWorthAThread / (elements > 0 ? elements : 1) + 1;
}

}  // namespace plait::cpu
