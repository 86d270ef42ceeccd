// The public poolings. A sequence is pooled as an image of one row. A volume's planes are pooled
// first, and then its depth, which gives the same means, winners and order of ties as whole windows
// would.

#include "core/fail.h"
#include "operator/convolution/image.h"
#include "operator/convolution/spatial.h"
#include "operator/pooling/pooling.h"
#include "plait/extension/function.h"
#include "plait/extension/invoke.h"
#include "plait/nn/functional/pooling.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/indexing.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/reduction.h"

namespace plait::nn::functional {
namespace {

using Pooled = std::pair<Tensor, Tensor>;

Tensor pool_images(const Operator& op, const Tensor& input, const PoolingAttrs& attrs) {
  return batched_like(input, invoke(op, {as_batch(op.name, input)}, attrs)[0]);
}

std::pair<Tensor, Tensor> pool_images_with_indices(const Operator& op, const Tensor& input,
                                                   PoolingAttrs attrs) {
  attrs.returns_indices = true;
  const Outputs results = invoke(op, {as_batch(op.name, input)}, std::move(attrs));
  return {batched_like(input, results[0]), batched_like(input, results[1])};
}

PoolingAttrs sliding(Size2 kernel_size, std::optional<Size2> stride, Size2 padding, Size2 dilation,
                     bool ceil_mode) {
  return {.kernel = kernel_size,
          .stride = stride.value_or(kernel_size),
          .padding = padding,
          .dilation = dilation,
          .ceil_mode = ceil_mode};
}

/// One of the calls on images that make up a pooling.
struct Stage {
  int axes;
  bool is_depth;

  /// `neutral` is the value that leaves an axis as it is.
  [[nodiscard]] Size2 setting(std::string_view name, const Sizes& sizes, std::int64_t lowest,
                              std::int64_t neutral) const {
    const Ints each = for_each_axis(name, sizes, axes, lowest);
    return is_depth ? Size2(each[0], neutral) : for_images(each, neutral);
  }
  [[nodiscard]] Size2 positive(std::string_view name, const Sizes& sizes) const {
    return setting(name, sizes, 1, 1);
  }
  [[nodiscard]] Size2 padding(const Sizes& sizes) const { return setting("padding", sizes, 0, 0); }
  [[nodiscard]] Size2 output(const Sizes& sizes) const {
    return setting("output_size", sizes, 0, 1);
  }
};

/// Each volume as an image of one column, whose channels are all of a plane.
Tensor as_columns(const Tensor& volumes) {
  const Shape& shape = volumes.shape();
  const Shape columns = {shape[0], shape[2], 1, shape[3] * shape[4] * shape[1]};
  return moveaxis(moveaxis(volumes, 1, -1).reshape(columns), -1, 1);
}

Tensor from_columns(const Tensor& columns, const Shape& source) {
  const Shape volumes = {source[0], columns.shape(2), source[3], source[4], source[1]};
  return moveaxis(moveaxis(columns, 1, -1).reshape(volumes), -1, 1);
}

Pooled with_any_indices(Tensor values) { return {std::move(values), Tensor()}; }
Pooled with_any_indices(Pooled both) { return both; }

/// `in_planes` holds the winners' places in every plane, and `planes` the planes that won.
Tensor places_in_volumes(const Tensor& in_planes, const Tensor& planes, const Shape& source) {
  const Tensor places = take_along_axis(in_planes, planes, 2);
  const std::int64_t area = (source[3] * source[4]).value_or(1);
  return where(minimum(planes, places) < 0, -1, planes * area + places);
}

/// `on_images(images, stage)` returns the pooled images, with or without their indices.
template <class OnImages>
Pooled pool(std::string_view kind, int axes, const Tensor& input, const OnImages& on_images) {
  return naming_errors(fmt::format("{}_pool{}d", kind, axes), [&]() -> Pooled {
    const Tensor batch = with_batch(input, axes);
    auto [values, indices] = with_any_indices(on_images(as_images(batch), Stage{axes, false}));
    values = from_images(values, batch.shape());
    if (indices.defined()) indices = from_images(indices, batch.shape());
    if (axes == 3) {
      const Shape shape = values.shape();
      const auto [columns, planes] =
          with_any_indices(on_images(as_columns(values), Stage{axes, true}));
      values = from_columns(columns, shape);
      if (indices.defined()) {
        indices = places_in_volumes(indices, from_columns(planes, shape), batch.shape());
      }
    }
    return {batched_like(input, values),
            indices.defined() ? batched_like(input, indices) : indices};
  });
}

template <auto kOnImages>
Pooled maxima(int axes, const Tensor& input, const Sizes& kernel_size,
              const std::optional<Sizes>& stride, const Sizes& padding, const Sizes& dilation,
              bool ceil_mode) {
  return pool("max", axes, input, [&](const Tensor& images, Stage stage) {
    const Size2 kernel = stage.positive("kernel_size", kernel_size);
    return kOnImages(images, kernel, stride ? stage.positive("stride", *stride) : kernel,
                     stage.padding(padding), stage.positive("dilation", dilation), ceil_mode);
  });
}

Pooled averages(int axes, const Tensor& input, const Sizes& kernel_size,
                const std::optional<Sizes>& stride, const Sizes& padding, bool ceil_mode,
                bool count_include_pad, std::optional<std::int64_t> divisor) {
  return pool("avg", axes, input, [&](const Tensor& images, Stage stage) {
    const Size2 kernel = stage.positive("kernel_size", kernel_size);
    return avg_pool2d(images, kernel, stride ? stage.positive("stride", *stride) : kernel,
                      stage.padding(padding), ceil_mode, count_include_pad,
                      divisor && stage.is_depth ? std::optional<std::int64_t>(1) : divisor);
  });
}

template <auto kOnImages>
Pooled adaptive(std::string_view kind, int axes, const Tensor& input, const Sizes& output_size) {
  return pool(kind, axes, input, [&](const Tensor& images, Stage stage) {
    return kOnImages(images, stage.output(output_size));
  });
}

}  // namespace

Tensor max_pool2d(const Tensor& input, Size2 kernel_size, std::optional<Size2> stride,
                  Size2 padding, Size2 dilation, bool ceil_mode) {
  PLAIT_FUNCTION_IN(
      kNowhere, max_pool2d,
      "max_pool2d(input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False)", "",
      input, kernel_size, stride, padding, dilation, ceil_mode);
  return pool_images(kMaxPool, input, sliding(kernel_size, stride, padding, dilation, ceil_mode));
}

std::pair<Tensor, Tensor> max_pool2d_with_indices(const Tensor& input, Size2 kernel_size,
                                                  std::optional<Size2> stride, Size2 padding,
                                                  Size2 dilation, bool ceil_mode) {
  PLAIT_FUNCTION_IN(kNowhere, max_pool2d_with_indices,
                    "max_pool2d_with_indices(input, kernel_size, stride=None, padding=0, "
                    "dilation=1, ceil_mode=False)",
                    "", input, kernel_size, stride, padding, dilation, ceil_mode);
  return pool_images_with_indices(kMaxPool, input,
                                  sliding(kernel_size, stride, padding, dilation, ceil_mode));
}

Tensor avg_pool2d(const Tensor& input, Size2 kernel_size, std::optional<Size2> stride,
                  Size2 padding, bool ceil_mode, bool count_include_pad,
                  std::optional<std::int64_t> divisor_override) {
  PLAIT_FUNCTION_IN(kFunctional, avg_pool2d,
                    "avg_pool2d(input, kernel_size, stride=None, padding=0, ceil_mode=False, "
                    "count_include_pad=True, divisor_override=None)",
                    "The mean of each window, or its sum over `divisor_override`. `stride` "
                    "defaults to `kernel_size`.",
                    input, kernel_size, stride, padding, ceil_mode, count_include_pad,
                    divisor_override);
  PoolingAttrs attrs = sliding(kernel_size, stride, padding, 1, ceil_mode);
  attrs.count_include_pad = count_include_pad;
  attrs.divisor = divisor_override;
  return pool_images(kAvgPool, input, attrs);
}

Tensor adaptive_avg_pool2d(const Tensor& input, Size2 output_size) {
  PLAIT_FUNCTION_IN(kNowhere, adaptive_avg_pool2d, "adaptive_avg_pool2d(input, output_size)", "",
                    input, output_size);
  // The pooling kernel would first transpose images that are not channels-last. Only the CPU's
  // mean is as precise.
  const bool is_global =
      output_size == Size2(1, 1) && input.ndim() == 4 && is_floating(input.dtype());
  if (is_global && input.device().type() == DeviceType::kCpu && input.size().value_or(0) > 0 &&
      input.strides()[1] > 1)
    return mean(input, {2, 3}, /*keepdims=*/true);
  return pool_images(kAdaptiveAvgPool, input, {.adaptive_size = output_size});
}

Tensor adaptive_max_pool2d(const Tensor& input, Size2 output_size) {
  PLAIT_FUNCTION_IN(kNowhere, adaptive_max_pool2d, "adaptive_max_pool2d(input, output_size)", "",
                    input, output_size);
  return pool_images(kAdaptiveMaxPool, input, {.adaptive_size = output_size});
}

std::pair<Tensor, Tensor> adaptive_max_pool2d_with_indices(const Tensor& input, Size2 output_size) {
  PLAIT_FUNCTION_IN(kNowhere, adaptive_max_pool2d_with_indices,
                    "adaptive_max_pool2d_with_indices(input, output_size)", "", input, output_size);
  return pool_images_with_indices(kAdaptiveMaxPool, input, {.adaptive_size = output_size});
}

/// The functions for `N` spatial axes.
#define PLAIT_DEFINE_POOLING(N)                                                                    \
  Tensor max_pool##N##d(const Tensor& input, const Sizes& kernel_size,                             \
                        const std::optional<Sizes>& stride, const Sizes& padding,                  \
                        const Sizes& dilation, bool ceil_mode) {                                   \
    PLAIT_FUNCTION_IN(                                                                             \
        kNowhere, max_pool##N##d,                                                                  \
        "max_pool" #N                                                                              \
        "d(input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False)",              \
        "", input, kernel_size, stride, padding, dilation, ceil_mode);                             \
    return maxima<max_pool2d>(N, input, kernel_size, stride, padding, dilation, ceil_mode).first;  \
  }                                                                                                \
                                                                                                   \
  std::pair<Tensor, Tensor> max_pool##N##d_with_indices(                                           \
      const Tensor& input, const Sizes& kernel_size, const std::optional<Sizes>& stride,           \
      const Sizes& padding, const Sizes& dilation, bool ceil_mode) {                               \
    PLAIT_FUNCTION_IN(kNowhere, max_pool##N##d_with_indices,                                       \
                      "max_pool" #N                                                                \
                      "d_with_indices(input, kernel_size, stride=None, padding=0, "                \
                      "dilation=1, ceil_mode=False)",                                              \
                      "", input, kernel_size, stride, padding, dilation, ceil_mode);               \
    return maxima<max_pool2d_with_indices>(N, input, kernel_size, stride, padding, dilation,       \
                                           ceil_mode);                                             \
  }                                                                                                \
                                                                                                   \
  Tensor avg_pool##N##d(const Tensor& input, const Sizes& kernel_size,                             \
                        const std::optional<Sizes>& stride, const Sizes& padding, bool ceil_mode,  \
                        bool count_include_pad, std::optional<std::int64_t> divisor_override) {    \
    PLAIT_FUNCTION_IN(kFunctional, avg_pool##N##d,                                                 \
                      "avg_pool" #N                                                                \
                      "d(input, kernel_size, stride=None, padding=0, ceil_mode=False, "            \
                      "count_include_pad=True, divisor_override=None)",                            \
                      "As `avg_pool2d`, with this many spatial axes.", input, kernel_size, stride, \
                      padding, ceil_mode, count_include_pad, divisor_override);                    \
    return averages(N, input, kernel_size, stride, padding, ceil_mode, count_include_pad,          \
                    divisor_override)                                                              \
        .first;                                                                                    \
  }                                                                                                \
                                                                                                   \
  Tensor adaptive_avg_pool##N##d(const Tensor& input, const Sizes& output_size) {                  \
    PLAIT_FUNCTION_IN(kNowhere, adaptive_avg_pool##N##d,                                           \
                      "adaptive_avg_pool" #N "d(input, output_size)", "", input, output_size);     \
    return adaptive<adaptive_avg_pool2d>("adaptive_avg", N, input, output_size).first;             \
  }                                                                                                \
                                                                                                   \
  Tensor adaptive_max_pool##N##d(const Tensor& input, const Sizes& output_size) {                  \
    PLAIT_FUNCTION_IN(kNowhere, adaptive_max_pool##N##d,                                           \
                      "adaptive_max_pool" #N "d(input, output_size)", "", input, output_size);     \
    return adaptive<adaptive_max_pool2d>("adaptive_max", N, input, output_size).first;             \
  }                                                                                                \
                                                                                                   \
  std::pair<Tensor, Tensor> adaptive_max_pool##N##d_with_indices(const Tensor& input,              \
                                                                 const Sizes& output_size) {       \
    PLAIT_FUNCTION_IN(kNowhere, adaptive_max_pool##N##d_with_indices,                              \
                      "adaptive_max_pool" #N "d_with_indices(input, output_size)", "", input,      \
                      output_size);                                                                \
    return adaptive<adaptive_max_pool2d_with_indices>("adaptive_max", N, input, output_size);      \
  }

PLAIT_DEFINE_POOLING(1)
PLAIT_DEFINE_POOLING(3)
#undef PLAIT_DEFINE_POOLING

}  // namespace plait::nn::functional
