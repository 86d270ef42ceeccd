#include "plait/nn/functional/channel_dropout.h"

#include "core/fail.h"
#include "plait/extension/function.h"
#include "plait/nn/functional/dropout.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "tensor/tensor_impl.h"

namespace plait::nn::functional {
namespace {

/// The first `leading_axes` axes tell the channels apart.
Tensor drop_channels(const Tensor& input, double p, std::int64_t leading_axes) {
  PLAIT_FUNCTION_IN(kNowhere, drop_channels, "channel_dropout(input, p, leading_axes)", "", input,
                    p, leading_axes);
  Shape channels = input.shape();
  for (int axis = 0; axis < input.ndim(); ++axis) {
    if (axis >= leading_axes) channels[axis] = 1;
  }
  return input * dropout(ones(channels, {.dtype = input.dtype(), .device = input.device()}), p);
}

Tensor dropout_over(int axes, const Tensor& input, double p, bool training) {
  return naming_errors(fmt::format("dropout{}d", axes), [&] {
    if (input.ndim() != axes + 2 && input.ndim() != axes + 1) {
      fail(ErrorKind::kValue, "the input must have {} or {} axes; received {}", axes + 1, axes + 2,
           describe(input));
    }
    if (!training || p == 0) return dropout(input, p, training);
    return drop_channels(input, p, axes == 2 ? 2 : input.ndim() - axes);
  });
}

}  // namespace

Tensor dropout1d(const Tensor& input, double p, bool training) {
  PLAIT_COMPOSITE_IN(kFunctional, dropout1d, "dropout1d(input, p=0.5, training=True)",
                     "As `dropout`, but each channel of a sample is kept or dropped as a whole.");
  return dropout_over(1, input, p, training);
}

Tensor dropout2d(const Tensor& input, double p, bool training) {
  PLAIT_COMPOSITE_IN(kFunctional, dropout2d, "dropout2d(input, p=0.5, training=True)",
                     "As `dropout`, but each channel of a sample is kept or dropped as a whole.");
  return dropout_over(2, input, p, training);
}

Tensor dropout3d(const Tensor& input, double p, bool training) {
  PLAIT_COMPOSITE_IN(kFunctional, dropout3d, "dropout3d(input, p=0.5, training=True)",
                     "As `dropout`, but each channel of a sample is kept or dropped as a whole.");
  return dropout_over(3, input, p, training);
}

}  // namespace plait::nn::functional
