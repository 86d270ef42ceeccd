#pragma once

#include <optional>

#include "backend/convolution_geometry.h"
#include "backend/cpu/bound_formula.h"

/// float32 convolution by Winograd's minimal filtering, F(2x2, 3x3): a square of four outputs takes
/// 16 multiplications for each pair of channels, not 36. Its only constants are 1 and 1/2, so it
/// rounds about as little as the direct sum does.
///
/// It takes one group with a 3x3 kernel, no stride or dilation, and channels that fill whole
/// panels. No array may be empty. Each function returns false for any other geometry. It also does
/// so if a result is not finite, since the transforms subtract, which would turn an infinity into
/// NaN. `convolve` and `input_gradient` also refuse a masked weight, which is 0 at some tap for all
/// the filters of an input or output channel: the pixel under that tap would cancel only up to
/// rounding, and a causal model could see its future.
namespace plait::cpu::winograd {

/// `bias` and `epilogue` may be null. The latter works in place on the result.
[[nodiscard]] bool convolve(const ConvolutionGeometry& geometry, const float* input,
                            const float* weight, const float* bias, float* output,
                            const BoundFormula* epilogue);
[[nodiscard]] bool input_gradient(const ConvolutionGeometry& geometry, const float* output_grad,
                                  const float* weight, float* input_grad,
                                  const BoundFormula* epilogue);
[[nodiscard]] bool weight_gradient(const ConvolutionGeometry& geometry, const float* output_grad,
                                   const float* input, float* weight_grad);

/// The most scratch memory that a pass takes, or nothing if it refuses the geometry.
std::optional<std::int64_t> workspace(ConvolutionPass pass, const ConvolutionGeometry& geometry);

}  // namespace plait::cpu::winograd
