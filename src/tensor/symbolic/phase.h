#pragma once

#include "plait/extension/argument.h"
#include "tensor/modes.h"
#include "tensor/tensor_impl.h"

/// Symbols: tensors that have a shape and a dtype, and neither values, a layout nor a device.
///
/// A graph's nodes are calls of public functions. Running it makes those calls again, so it checks,
/// promotes, lays out and differentiates exactly as eager code does, and a file needs no trust.
namespace plait::sym {

/// Sets this thread's phase for a scope.
class PhaseScope : ModeScope {
 public:
  explicit PhaseScope(Phase phase);
};

struct ValueType {
  DType dtype = float32;
  Shape shape = {};
};

inline ValueType type_of(const Tensor& x) { return {x.dtype(), x.shape()}; }
inline bool has_no_values(const Tensor& x) {
  return x.defined() && x.impl().storage->is_symbolic();
}
/// A tensor of that type that has no values, and that no node has made yet.
Tensor placeholder(const ValueType& type);

}  // namespace plait::sym
