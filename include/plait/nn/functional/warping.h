#pragma once

#include <string_view>

#include "plait/tensor.h"

/// A grid holds points along its last axis, as (x, y) or (x, y, z), where x is the input's last
/// axis. -1 and 1 are the input's edges or, with `align_corners`, the centres of its outer pixels.
namespace plait::nn::functional {

/// Reads `(batch, channels, spatial axes...)` at a grid of `(batch, spatial axes..., point)`.
/// `mode` is "bilinear", "nearest" or "bicubic", for any of one to four spatial axes, and
/// `padding_mode` is "zeros", "border" or "reflection". The result is channels-last in memory.
Tensor grid_sample(const Tensor& input, const Tensor& grid, std::string_view mode = "bilinear",
                   std::string_view padding_mode = "zeros", bool align_corners = false);

/// The grid that applies the affine maps `theta`, of `(batch, 2, 3)` or `(batch, 3, 4)`, to the
/// pixels of an output of shape `size`.
Tensor affine_grid(const Tensor& theta, const Shape& size, bool align_corners = false);

}  // namespace plait::nn::functional
