#pragma once

#include "operator/normalization/moments.h"
#include "operator/normalization/normalization.h"

/// The input, the result and their gradients are `(N, C, ...)` in one floating dtype, all row-major
/// or all channels-last. The *wide* dtype is float32 for a 16-bit input, and otherwise the input's.
/// The weight and bias are dense `(C)`, each in the input's dtype or the wide one. The moments are
/// `(N, groups, 3)` and wide.
namespace plait {

struct GroupNormAttrs {
  Dim groups;
  double eps;
  /// For the backward kernel.
  WantedGradients wanted = {};

  bool operator==(const GroupNormAttrs&) const = default;
};

namespace cpu {

/// Inputs: the input, and the optional weight and bias. Outputs: the result and the moments.
void group_norm_kernel(const KernelCall& call);
/// Inputs: the result's gradient, the input, the optional weight, and the moments. Outputs: the
/// gradient of the input and, wide, those of the weight and bias.
void group_norm_backward_kernel(const KernelCall& call);
std::int64_t group_norm_backward_workspace(const KernelCall& call, Device device);

}  // namespace cpu
}  // namespace plait
