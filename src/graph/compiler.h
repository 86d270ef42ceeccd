#pragma once

#include <memory>

#include "graph/dynamic/dynamic_function.h"
#include "graph/static/static_cache.h"

namespace plait::graph {

/// All that is kept for one compiled function, in either language. Any thread may use it.
class Compiler {
 public:
  /// Throws if the options name a pass that does not exist.
  explicit Compiler(const CompileOptions& options);

  /// True if a compiled function must simply be called on this thread now: inside another one it
  /// becomes part of that, and a search for a NaN must see each operator.
  static bool is_bypassed();

  /// Whether calls replay a trace. On several ranks they never do, as the weight of a backward pass
  /// depends on its batch, and the ranks' draws on where the program is.
  [[nodiscard]] bool replays() const;

  /// Traces `function` without running it: for `static_cache`, or else for a forecast.
  [[nodiscard]] std::shared_ptr<Specialization> specialize(Specialization::Function function,
                                                           Inputs arguments, bool is_static) const;

  [[nodiscard]] std::int64_t compile_count() const {
    return dynamic.compile_count() + static_cache.compile_count();
  }

  const CompileOptions options;
  DynamicFunction dynamic;
  StaticCache static_cache;

 private:
  std::shared_ptr<SharedMemory> static_memory_ = std::make_shared<SharedMemory>();
};

}  // namespace plait::graph
