#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plait/extension/function.h"
#include "tensor/symbolic/dim_values.h"
#include "tensor/symbolic/phase.h"

namespace plait::sym {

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

  /// A call that gives nothing and writes nothing is made only so that it may throw.
  [[nodiscard]] bool is_check() const { return outputs.empty() && writes.empty(); }
};

/// A call of a function, without its tensors.
struct Call {
  const DeclaredFunction* function = nullptr;
  /// One for each of the function's stored parameters, in their order.
  Argument::List arguments = {};
  /// The modes that it was made in. Otherwise it follows those of the graph's caller. For
  /// `autocast`, float32 says that it was turned off.
  bool no_grad = false;
  std::optional<DType> autocast = {};

  [[nodiscard]] TensorList run(const CallContext& context) const;
  /// Throws what running it would, unless that depends on values.
  [[nodiscard]] Inferred infer(std::span<const ValueType> inputs, const DimValues& dims = {}) const;
  /// The arguments that are neither tensors nor absent, as in "dim=1".
  [[nodiscard]] std::string settings() const;
};

/// For `invoke`, while a call is inferred.
void note_write(const Tensor& target);
void note_multiply_adds(Dim count);
void note_draw();

}  // namespace plait::sym
