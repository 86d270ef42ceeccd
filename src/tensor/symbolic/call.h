#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "tensor/symbolic/argument.h"

namespace plait::sym {

/// A public function that graphs can hold. Constructing one registers it for good.
///
/// Files store its name and its arguments by position, so neither may change.
class Function {
 public:
  using Run = std::function<TensorList(const Argument::List& arguments, const Reading& reading)>;

  /// `parameters` names them for people, as in "input, dim", or is empty.
  Function(std::string_view name, std::string_view parameters, std::size_t arity, Run run);
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;

  /// Throws if there is none.
  static const Function& named(std::string_view name);
  static std::vector<std::string_view> all_names();

  [[nodiscard]] TensorList run(const Argument::List& arguments, const Reading& reading) const;
  /// The arguments that are neither tensors nor absent, as in "dim=1".
  [[nodiscard]] std::string settings(const Argument::List& arguments) const;

  const std::string_view name;

 private:
  std::string_view parameters_;
  std::size_t arity_;
  Run run_;
};

/// What follows from a call and the types of its inputs.
struct Inferred {
  std::vector<ValueType> outputs;
  /// For each output: the input whose memory it may share, or -1.
  std::vector<int> aliases;
  /// The inputs that it writes to.
  std::vector<int> writes;
  /// Multiplications and additions in matrix products, convolutions and attention.
  Dim flops = 0;
  bool draws_random = false;
};

/// A call of a function, without its tensors.
struct Call {
  const Function* function = nullptr;
  Argument::List arguments = {};
  /// The modes that it was made in. Otherwise it follows those of the graph's caller. For
  /// `autocast`, float32 says that it was turned off.
  bool no_grad = false;
  std::optional<DType> autocast = {};

  [[nodiscard]] TensorList run(const Reading& reading) const;
  /// Throws what running it would, unless that depends on values.
  [[nodiscard]] Inferred infer(std::span<const ValueType> inputs, const DimValues& dims = {}) const;
};

/// For `invoke`, while a call is inferred.
void note_write(const Tensor& target);
void note_multiply_adds(Dim count);
void note_draw();

}  // namespace plait::sym
