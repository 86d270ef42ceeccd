#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "plait/nn/functional/sizes.h"
#include "plait/tensor.h"

/// Inputs are shaped `(batch, channels, height, width)`, or without the batch, and results are
/// channels-last in memory. Without a `stride`, windows step by `kernel_size`. With `ceil_mode`, a
/// last window may hang over the edge, as long as it starts before the padding at the end.
namespace plait::nn::functional {

/// The largest element of each window; padding never wins, and NaN always does. Of tied elements,
/// the first in row-major order gets the whole gradient.
Tensor max_pool2d(const Tensor& input, Size2 kernel_size, std::optional<Size2> stride = {},
                  Size2 padding = 0, Size2 dilation = 1, bool ceil_mode = false);
/// Also returns each winner's place in its image, as the int64 `row * width + column`.
std::pair<Tensor, Tensor> max_pool2d_with_indices(const Tensor& input, Size2 kernel_size,
                                                  std::optional<Size2> stride = {},
                                                  Size2 padding = 0, Size2 dilation = 1,
                                                  bool ceil_mode = false);

/// The sum of each window over `divisor_override`, or else over its number of elements, among which
/// padding counts if `count_include_pad`.
Tensor avg_pool2d(const Tensor& input, Size2 kernel_size, std::optional<Size2> stride = {},
                  Size2 padding = 0, bool ceil_mode = false, bool count_include_pad = true,
                  std::optional<std::int64_t> divisor_override = {});

/// Along an axis of length `n` pooled to `m`, window `i` runs from `floor(i * n / m)` up to, but
/// without, `ceil((i + 1) * n / m)`.
Tensor adaptive_avg_pool2d(const Tensor& input, Size2 output_size);
Tensor adaptive_max_pool2d(const Tensor& input, Size2 output_size);
std::pair<Tensor, Tensor> adaptive_max_pool2d_with_indices(const Tensor& input, Size2 output_size);

/// The same for inputs shaped `(batch, channels, length)` and `(batch, channels, depth, height,
/// width)`, or without the batch. An index is the winner's row-major place among the spatial axes.
Tensor max_pool1d(const Tensor& input, const Sizes& kernel_size,
                  const std::optional<Sizes>& stride = {}, const Sizes& padding = 0,
                  const Sizes& dilation = 1, bool ceil_mode = false);
std::pair<Tensor, Tensor> max_pool1d_with_indices(const Tensor& input, const Sizes& kernel_size,
                                                  const std::optional<Sizes>& stride = {},
                                                  const Sizes& padding = 0,
                                                  const Sizes& dilation = 1,
                                                  bool ceil_mode = false);
Tensor avg_pool1d(const Tensor& input, const Sizes& kernel_size,
                  const std::optional<Sizes>& stride = {}, const Sizes& padding = 0,
                  bool ceil_mode = false, bool count_include_pad = true,
                  std::optional<std::int64_t> divisor_override = {});
Tensor adaptive_avg_pool1d(const Tensor& input, const Sizes& output_size);
Tensor adaptive_max_pool1d(const Tensor& input, const Sizes& output_size);
std::pair<Tensor, Tensor> adaptive_max_pool1d_with_indices(const Tensor& input,
                                                           const Sizes& output_size);

Tensor max_pool3d(const Tensor& input, const Sizes& kernel_size,
                  const std::optional<Sizes>& stride = {}, const Sizes& padding = 0,
                  const Sizes& dilation = 1, bool ceil_mode = false);
std::pair<Tensor, Tensor> max_pool3d_with_indices(const Tensor& input, const Sizes& kernel_size,
                                                  const std::optional<Sizes>& stride = {},
                                                  const Sizes& padding = 0,
                                                  const Sizes& dilation = 1,
                                                  bool ceil_mode = false);
Tensor avg_pool3d(const Tensor& input, const Sizes& kernel_size,
                  const std::optional<Sizes>& stride = {}, const Sizes& padding = 0,
                  bool ceil_mode = false, bool count_include_pad = true,
                  std::optional<std::int64_t> divisor_override = {});
Tensor adaptive_avg_pool3d(const Tensor& input, const Sizes& output_size);
Tensor adaptive_max_pool3d(const Tensor& input, const Sizes& output_size);
std::pair<Tensor, Tensor> adaptive_max_pool3d_with_indices(const Tensor& input,
                                                           const Sizes& output_size);

}  // namespace plait::nn::functional
