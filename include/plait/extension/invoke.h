#pragma once

#include <initializer_list>

#include "plait/extension/operator.h"

namespace plait {

/// The one path by which operators run. It checks the call at once, allocates the results, pushes
/// the kernel to the engine, and tells autograd.
Outputs invoke(const Operator& op, Inputs inputs, const Attributes& attributes = {});

inline Outputs invoke(const Operator& op, std::initializer_list<Tensor> inputs,
                      const Attributes& attributes = {}) {
  return invoke(op, Inputs(inputs.begin(), inputs.size()), attributes);
}

}  // namespace plait
