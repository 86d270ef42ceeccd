#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <type_traits>
#include <utility>

#include "plait/graph.h"
#include "plait/tensor.h"

namespace plait {

namespace graph {
class Compiler;
}  // namespace graph

struct CompileOptions {
  /// The most that a call's forecast may be, in bytes. Activations are recomputed to meet it.
  std::optional<std::int64_t> memory_limit = {};
  /// Passes to leave out, for finding a fault.
  std::set<std::string> disabled_passes = {};
  /// Your promise that the function is pure. It then runs once for each signature of arguments,
  /// modes and the modules that it calls, and later calls replay that run.
  bool is_static = false;
};

/// The memory that a compiled call needs from the pools, in bytes. The peak is the sum of the rest.
struct MemoryForecast {
  std::int64_t peak_bytes = 0;
  std::int64_t parameter_bytes = 0;
  /// Optimizer state, buffers, and other tensors that the function reaches.
  std::int64_t state_bytes = 0;
  std::int64_t gradient_bytes = 0;
  std::int64_t argument_bytes = 0;
  /// With what is saved for a backward pass outside the function.
  std::int64_t result_bytes = 0;
  std::int64_t activation_bytes = 0;
  std::int64_t workspace_bytes = 0;
};
std::string to_string(const MemoryForecast& memory);

/// The programs of a function from tensors to tensors. Any thread may call it.
class CompiledFunction {
 public:
  using Function = std::function<TensorList(const TensorList&)>;

  explicit CompiledFunction(const CompileOptions& options);

  TensorList call(const Function& function,
                  const TensorList& arguments) const;  // NOLINT(*-nodiscard)
  [[nodiscard]] MemoryForecast memory(const Function& function, const TensorList& arguments) const;
  [[nodiscard]] std::string plan(const Function& function, const TensorList& arguments) const;
  [[nodiscard]] Graph graph(const Function& function, const TensorList& arguments) const;
  [[nodiscard]] std::int64_t compile_count() const;

 private:
  std::shared_ptr<plait::graph::Compiler> compiler_;
};

/// What `compile` returns. It is called as the function is.
template <class Callable>
class Compiled {
 public:
  Compiled(Callable&& callable,
           const CompileOptions& options)  // NOLINT(*-rvalue-reference-param-not-moved)
      : callable_(std::forward<Callable>(callable)), compiled_(options) {}

  template <std::same_as<Tensor>... Args>
  auto operator()(const Args&... arguments) {
    using Result = std::invoke_result_t<Callable&, const Args&...>;
    TensorList results = compiled_.call(over_list<sizeof...(Args)>(), {arguments...});
    if constexpr (std::is_same_v<Result, TensorList>) {
      return results;
    } else if constexpr (!std::is_void_v<Result>) {
      return std::move(results[0]);
    }
  }

  /// What such a call would need. It runs nothing and allocates none of that.
  template <std::same_as<Tensor>... Args>
  [[nodiscard]] MemoryForecast memory(const Args&... arguments) {
    return compiled_.memory(over_list<sizeof...(Args)>(), {arguments...});
  }
  /// The kernels that such a call would run.
  template <std::same_as<Tensor>... Args>
  [[nodiscard]] std::string plan(const Args&... arguments) {
    return compiled_.plan(over_list<sizeof...(Args)>(), {arguments...});
  }
  /// The same kernels, as a graph to summarise or plot.
  template <std::same_as<Tensor>... Args>
  [[nodiscard]] Graph graph(const Args&... arguments) {
    return compiled_.graph(over_list<sizeof...(Args)>(), {arguments...});
  }
  [[nodiscard]] std::int64_t compile_count() const { return compiled_.compile_count(); }

 private:
  template <std::size_t kCount>
  CompiledFunction::Function over_list() {
    return [this](const TensorList& arguments) {
      return [&]<std::size_t... kPlaces>(std::index_sequence<kPlaces...>) {
        if constexpr (std::is_void_v<decltype(callable_(arguments[kPlaces]...))>) {
          callable_(arguments[kPlaces]...);
          return TensorList();
        } else {
          return TensorList{callable_(arguments[kPlaces]...)};
        }
      }(std::make_index_sequence<kCount>());
    };
  }

  Callable callable_;
  CompiledFunction compiled_;
};

/// Compiles a function or a module that takes tensors, and returns nothing, a tensor or a
/// `TensorList`. Forward, backward and an optimizer's step become one program. An lvalue is
/// borrowed.
///
/// The function runs on every call, so what it reads and changes behaves as in eager mode. Its
/// operators run as one program when it returns, so it cannot read a tensor's values.
template <class Callable>
Compiled<Callable> compile(Callable&& callable, const CompileOptions& options = {}) {
  return {std::forward<Callable>(callable), options};
}

/// Prints `label` and the values of `x` to standard output. In a compiled function, each call does
/// so as it returns.
void debug_print(const std::string& label, const Tensor& x);

}  // namespace plait
