#pragma once

#include "operator/normalization/moments.h"
#include "operator/normalization/normalization.h"
#include "plait/extension/kernel.h"

/// The input, the result and their gradients are `(N, C, ...)` in one floating dtype, dense and
/// channels-last: a row-major matrix with a column for each channel, and perhaps no rows. The
/// *wide* dtype is float32 for a 16-bit input, and otherwise the input's. Per-channel inputs are
/// dense `(C)`, each in the input's dtype or the wide one. The moments are `(C, 3)` and wide.
namespace plait {

struct BatchNormInput {
  /// Only `compile` gives the residual, which is added before the ReLU.
  enum Index : std::uint8_t { kInput, kWeight, kBias, kMean, kVariance, kResidual };
};

struct BatchNormAttrs {
  double eps;
  /// The result goes through a ReLU. Only a compiled step sets it.
  bool relu = false;

  bool operator==(const BatchNormAttrs&) const = default;
};

struct BatchNormBackwardAttrs {
  double eps;
  /// True if the moments are the input's own, so that the gradient flows through them too.
  bool training;
  WantedGradients wanted;
  /// The gradient is that of a forward call with `relu` and no residual. Only a compiled step on
  /// the CPU sets it, and only with `training`.
  bool relu = false;

  bool operator==(const BatchNormBackwardAttrs&) const = default;
};

struct RunningStatisticsAttrs {
  double momentum;
  /// The number of values that each channel had in the batch. It is not 1.
  Dim count;

  bool operator==(const RunningStatisticsAttrs&) const = default;
};

extern const Operator kBatchNorm;
extern const Operator kBatchNormBackward;

/// Every device's forward kernel has these.
inline constexpr Fusions kBatchNormFusions = {
    .addend_input = BatchNormInput::kResidual,
    .with_relu = [](const Attributes& attributes) -> Attributes {
      return BatchNormAttrs{.eps = attributes.as<BatchNormAttrs>().eps, .relu = true};
    }};

namespace cpu {

/// Inputs: the input, then the weight, bias, mean and variance, all optional. Outputs: the result
/// and the moments that it used. Those are the input's own (NaN without rows), or else a copy of
/// the mean and variance, which come together, with a remainder of 0.
void batch_norm_kernel(const KernelCall& call);

/// Inputs: the result's gradient `g`, the input, the optional weight, and the moments. Outputs: the
/// gradient of the input and, wide, those of the weight and bias.
///
/// With `n` the normalised input and `s = weight / sqrt(variance + eps)`, they are `s * g`,
/// `sum(g * n)` and `sum(g)`. In training the first is `s * (g - mean(g) - n * mean(g * n))`.
///
/// With `relu`, the kernel takes the optional bias too, and works out again where the ReLU gave 0.
/// A GPU's kernel takes the ReLU's result instead.
void batch_norm_backward_kernel(const KernelCall& call);

/// Inputs: the moments, then the running mean and variance, which it updates. Their dtypes are
/// the moments' or, if that is float32, 16-bit. Each becomes `(1 - momentum) * old + momentum *
/// new`, with the new variance scaled by `count / (count - 1)`. A count of 0 changes nothing.
void update_running_statistics_kernel(const KernelCall& call);

}  // namespace cpu
}  // namespace plait
