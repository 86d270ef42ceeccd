#pragma once

#include "backend/line_extents.h"
#include "plait/extension/kernel.h"

namespace plait {

struct SoftmaxAttrs {
  /// Non-negative.
  int axis;

  bool operator==(const SoftmaxAttrs&) const = default;
};

/// All operands of these kernels have one shape and one floating dtype, and are dense in one order.
inline LineExtents softmax_extents(const KernelCall& call) {
  return extents_along(call.outputs[0], call.attrs<SoftmaxAttrs>().axis);
}

namespace cpu {
/// From `x`, with `m` its maximum: `exp(x - m) / sum(exp(x - m))`.
void softmax_kernel(const KernelCall& call);
/// From `x`: `(x - m) - log(sum(exp(x - m)))`, subtracted in that order.
void log_softmax_kernel(const KernelCall& call);
/// From the gradient `g` and the result `y`: `y * (g - sum(g * y))`.
void softmax_backward_kernel(const KernelCall& call);
/// From the gradient `g` and the result `y`: `g - exp(y) * sum(g)`.
void log_softmax_backward_kernel(const KernelCall& call);
}  // namespace cpu

}  // namespace plait
