// The functions of `plait.nn.functional` whose Python form, which is PyTorch's, differs from the
// C++ one: a flag that changes the result's type, or an argument of several types.

#include "core/fail.h"
#include "operator/convolution/size_arguments.h"
#include "plait/extension/function.h"
#include "plait/nn/functional/activation.h"
#include "plait/nn/functional/ctc.h"
#include "plait/nn/functional/padding.h"
#include "plait/nn/functional/pooling.h"
#include "plait/nn/functional/resampling.h"

namespace plait::python::functional {
namespace {

namespace F = nn::functional;
using F::Size2;
using F::Sizes;

Tensor sigmoid(const Tensor& input) {
  PLAIT_COMPOSITE_IN(kFunctional, sigmoid, "sigmoid(input)", "1 / (1 + exp(-input)).");
  return plait::sigmoid(input);
}

Tensor tanh(const Tensor& input) {
  PLAIT_COMPOSITE_IN(kFunctional, tanh, "tanh(input)", "The hyperbolic tangent of each element.");
  return plait::tanh(input);
}

/// Graphs know it as "pad_last_axes".
Tensor pad(const Tensor& input, const Shape& widths, std::string_view mode,
           std::optional<Scalar> value) {
  PLAIT_COMPOSITE_IN(kFunctional, pad, "pad(input, pad, mode='constant', value=None)",
                     "`pad` has what comes before and after the last axis, then the same for the "
                     "one before it, and so on. A negative width crops. The mode is 'constant', "
                     "'reflect', 'replicate' or 'circular'.");
  return F::pad(input, widths, mode, value);
}

template <auto kValues, auto kWithIndices, class... Arguments>
TensorOrPair maxima(bool return_indices, const Arguments&... arguments) {
  if (return_indices) return kWithIndices(arguments...);
  return kValues(arguments...);
}

TensorOrPair max_pool1d(const Tensor& input, const Sizes& kernel_size,
                        const std::optional<Sizes>& stride, const Sizes& padding,
                        const Sizes& dilation, bool ceil_mode, bool return_indices) {
  PLAIT_COMPOSITE_IN(kFunctional, max_pool1d,
                     "max_pool1d(input, kernel_size, stride=None, padding=0, dilation=1, "
                     "ceil_mode=False, return_indices=False)",
                     "As `max_pool2d`, with one spatial axis. With `return_indices`, it also gives "
                     "each winner's row-major place among the spatial axes.");
  return maxima<F::max_pool1d, F::max_pool1d_with_indices>(return_indices, input, kernel_size,
                                                           stride, padding, dilation, ceil_mode);
}

TensorOrPair max_pool2d(const Tensor& input, Size2 kernel_size, std::optional<Size2> stride,
                        Size2 padding, Size2 dilation, bool ceil_mode, bool return_indices) {
  PLAIT_COMPOSITE_IN(
      kFunctional, max_pool2d,
      "max_pool2d(input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, "
      "return_indices=False)",
      "The largest element of each window. NaN wins, and the first of tied elements gets the whole "
      "gradient. `stride` defaults to `kernel_size`. With `return_indices`, it also gives each "
      "winner's place in its image, as `row * width + column`.");
  return maxima<F::max_pool2d, F::max_pool2d_with_indices>(return_indices, input, kernel_size,
                                                           stride, padding, dilation, ceil_mode);
}

TensorOrPair max_pool3d(const Tensor& input, const Sizes& kernel_size,
                        const std::optional<Sizes>& stride, const Sizes& padding,
                        const Sizes& dilation, bool ceil_mode, bool return_indices) {
  PLAIT_COMPOSITE_IN(kFunctional, max_pool3d,
                     "max_pool3d(input, kernel_size, stride=None, padding=0, dilation=1, "
                     "ceil_mode=False, return_indices=False)",
                     "As `max_pool2d`, with three spatial axes. With `return_indices`, it also "
                     "gives each winner's row-major place among the spatial axes.");
  return maxima<F::max_pool3d, F::max_pool3d_with_indices>(return_indices, input, kernel_size,
                                                           stride, padding, dilation, ceil_mode);
}

/// One length for all spatial axes, or one for each, where None keeps the input's.
using OutputSize = std::variant<std::int64_t, std::vector<std::optional<std::int64_t>>>;

Sizes output_lengths(const Tensor& input, const OutputSize& size) {
  if (const auto* all = std::get_if<0>(&size)) return *all;
  Ints lengths;
  std::int64_t axis = -std::ssize(std::get<1>(size));
  for (const std::optional<std::int64_t>& length : std::get<1>(size)) {
    lengths.push_back(length ? *length : input.shape(axis).value());
    ++axis;
  }
  return lengths;
}

Size2 image_size(std::string_view caller, const Tensor& input, const OutputSize& size) {
  if (const auto* each = std::get_if<1>(&size); each != nullptr && each->size() != 2) {
    fail(ErrorKind::kValue, "{}: output_size must be one integer or two, got {} of them", caller,
         each->size());
  }
  // The function itself reports an input with too few axes.
  if (input.ndim() < 2) return 1;
  const Ints lengths = output_lengths(input, size).values;
  return {lengths[0], lengths.back()};
}

Tensor adaptive_avg_pool1d(const Tensor& input, const OutputSize& size) {
  PLAIT_COMPOSITE_IN(kFunctional, adaptive_avg_pool1d, "adaptive_avg_pool1d(input, output_size)",
                     "As `adaptive_avg_pool2d`, with one spatial axis.");
  return F::adaptive_avg_pool1d(input, output_lengths(input, size));
}

Tensor adaptive_avg_pool2d(const Tensor& input, const OutputSize& size) {
  PLAIT_COMPOSITE_IN(kFunctional, adaptive_avg_pool2d, "adaptive_avg_pool2d(input, output_size)",
                     "The means of windows that divide each image into `output_size`, where None "
                     "keeps an axis's length.");
  return F::adaptive_avg_pool2d(input, image_size("adaptive_avg_pool2d", input, size));
}

Tensor adaptive_avg_pool3d(const Tensor& input, const OutputSize& size) {
  PLAIT_COMPOSITE_IN(kFunctional, adaptive_avg_pool3d, "adaptive_avg_pool3d(input, output_size)",
                     "As `adaptive_avg_pool2d`, with three spatial axes.");
  return F::adaptive_avg_pool3d(input, output_lengths(input, size));
}

TensorOrPair adaptive_max_pool1d(const Tensor& input, const OutputSize& size, bool return_indices) {
  PLAIT_COMPOSITE_IN(kFunctional, adaptive_max_pool1d,
                     "adaptive_max_pool1d(input, output_size, return_indices=False)",
                     "As `adaptive_max_pool2d`, with one spatial axis.");
  return maxima<F::adaptive_max_pool1d, F::adaptive_max_pool1d_with_indices>(
      return_indices, input, output_lengths(input, size));
}

TensorOrPair adaptive_max_pool2d(const Tensor& input, const OutputSize& size, bool return_indices) {
  PLAIT_COMPOSITE_IN(
      kFunctional, adaptive_max_pool2d,
      "adaptive_max_pool2d(input, output_size, return_indices=False)",
      "The maxima of windows that divide each image into `output_size`, where None keeps an axis's "
      "length. NaN wins, and the first of tied elements gets the whole gradient. With "
      "`return_indices`, it also gives each winner's row-major place among the spatial axes.");
  return maxima<F::adaptive_max_pool2d, F::adaptive_max_pool2d_with_indices>(
      return_indices, input, image_size("adaptive_max_pool2d", input, size));
}

TensorOrPair adaptive_max_pool3d(const Tensor& input, const OutputSize& size, bool return_indices) {
  PLAIT_COMPOSITE_IN(kFunctional, adaptive_max_pool3d,
                     "adaptive_max_pool3d(input, output_size, return_indices=False)",
                     "As `adaptive_max_pool2d`, with three spatial axes.");
  return maxima<F::adaptive_max_pool3d, F::adaptive_max_pool3d_with_indices>(
      return_indices, input, output_lengths(input, size));
}

using Factors = std::variant<double, std::vector<double>>;

Tensor interpolate(const Tensor& input, const std::optional<Shape>& size,
                   const std::optional<Factors>& scale_factor, std::string_view mode,
                   std::optional<bool> align_corners, std::optional<bool> recompute_scale_factor,
                   bool antialias) {
  PLAIT_COMPOSITE_IN(
      kFunctional, interpolate,
      "interpolate(input, size=None, scale_factor=None, mode='nearest', align_corners=None, "
      "recompute_scale_factor=None, antialias=False)",
      "Resizes the spatial axes of (batch, channels, ...) to `size`, or by `scale_factor`.\n\n"
      "`mode` is 'nearest', 'nearest-exact', 'area', 'linear', 'bilinear', 'bicubic' or "
      "'trilinear'. In the last four, `align_corners` keeps the centres of the corner pixels in "
      "place, and not their edges. With `recompute_scale_factor`, the ratio of the lengths spaces "
      "the samples. With `antialias`, a sample averages all the pixels that it covers. The result "
      "is channels-last in memory.");
  const Factors factors = scale_factor.value_or(std::vector<double>());
  const auto* all = std::get_if<double>(&factors);
  return F::interpolate(input,
                        {.size = size.value_or(Shape()),
                         .scale_factor = all != nullptr ? std::vector{*all} : std::get<1>(factors),
                         .mode = std::string(mode),
                         .align_corners = align_corners,
                         .recompute_scale_factor = recompute_scale_factor.value_or(false),
                         .antialias = antialias});
}

using Lengths = std::variant<Tensor, Ints>;

Tensor as_tensor(const Lengths& lengths, Device device) {
  const auto* listed = std::get_if<Ints>(&lengths);
  if (listed == nullptr) return std::get<Tensor>(lengths);
  return from_host(listed->data(), {std::ssize(*listed)}, int64, {.device = device});
}

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Lengths& input_lengths,
                const Lengths& target_lengths, std::int64_t blank, std::string_view reduction,
                bool zero_infinity) {
  PLAIT_COMPOSITE_IN(
      kFunctional, ctc_loss,
      "ctc_loss(log_probs, targets, input_lengths, target_lengths, blank=0, reduction='mean', "
      "zero_infinity=False)",
      "Connectionist temporal classification, of `log_probs` shaped (T, N, C) or (T, C).\n\n"
      "`targets` is padded to (N, S), or holds one sample's labels after another. A target that no "
      "path gives has an infinite loss, or with `zero_infinity` a loss and gradient of 0. The "
      "'mean' first divides each loss by its target's length.");
  return F::ctc_loss(log_probs, targets, as_tensor(input_lengths, log_probs.device()),
                     as_tensor(target_lengths, log_probs.device()), blank, reduction,
                     zero_infinity);
}

}  // namespace
}  // namespace plait::python::functional
