#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "plait/tensor.h"

/// Results are channels-last in memory.
namespace plait::nn::functional {

/// Give `size` or `scale_factor`, with one value for all spatial axes or one for each.
struct InterpolateOptions {
  Shape size = {};
  /// A length `n` becomes `floor(n * scale_factor)`.
  std::vector<double> scale_factor = {};
  /// "nearest", "nearest-exact" or "area"; or "linear", "bilinear", "bicubic" or "trilinear", which
  /// take one, two, two and three spatial axes.
  std::string mode = "nearest";
  /// For the last four modes: the centres of the corner pixels stay in place, and not their edges.
  std::optional<bool> align_corners = {};
  /// Samples are spaced by the ratio of the lengths, and not by `scale_factor` itself.
  bool recompute_scale_factor = false;
  /// For the last four modes: a sample averages all the pixels that it covers, as in Pillow.
  bool antialias = false;
};

/// Resizes the one to three spatial axes of `(batch, channels, spatial axes...)`. The two nearest
/// modes take any dtype, and the others a floating one.
Tensor interpolate(const Tensor& input, const InterpolateOptions& options);

/// From `(..., channels * r * r, height, width)` to `(..., channels, height * r, width * r)`.
Tensor pixel_shuffle(const Tensor& input, std::int64_t upscale_factor);
/// The inverse of `pixel_shuffle`.
Tensor pixel_unshuffle(const Tensor& input, std::int64_t downscale_factor);

}  // namespace plait::nn::functional
