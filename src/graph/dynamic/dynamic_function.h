#pragma once

#include <memory>
#include <string>

#include "graph/dynamic/program_cache.h"

namespace plait::graph {

/// Compiles a function that runs on every call. Its operators only log their kernel calls, and all
/// else happens as in eager mode. When it returns, the log runs as one program, and each tensor
/// that is still referenced gets its values. Any thread may use it.
class DynamicFunction {
 public:
  explicit DynamicFunction(const CompileOptions& options);

  /// If `body` throws, the calls that it has made still run, as they would have in eager mode.
  /// `passed_tensors` gives its arguments and results. Returns a warning for the user, or nothing.
  std::string call(FunctionRef<void()> body, FunctionRef<TensorList()> passed_tensors);

  [[nodiscard]] std::int64_t compile_count() const { return cache_.compile_count(); }

 private:
  ProgramCache cache_;
  std::shared_ptr<BackwardCompiler> backward_;
};

}  // namespace plait::graph
