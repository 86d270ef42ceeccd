#pragma once

#include <optional>

#include "backend/convolution_geometry.h"
#include "plait/dtype.h"

/// Convolution on oneDNN 2.6 or 3.x, for use inside a kernel. No array may be empty. `T` is float
/// or, on a processor that has products of it, `BFloat16`.
///
/// Each function returns false, with its result undefined, where oneDNN has no tuned code for the
/// geometry or cannot be trusted with it.
namespace plait::cpu::onednn {

/// `bias` may be null.
template <class T>
[[nodiscard]] bool convolve(const ConvolutionGeometry& geometry, const T* input, const T* weight,
                            const T* bias, T* output);
template <class T>
[[nodiscard]] bool input_gradient(const ConvolutionGeometry& geometry, const T* output_grad,
                                  const T* weight, T* input_grad);
template <class T>
[[nodiscard]] bool weight_gradient(const ConvolutionGeometry& geometry, const T* output_grad,
                                   const T* input, T* weight_grad);

/// The most scratch memory that a pass takes, or nothing if it refuses the geometry.
std::optional<std::int64_t> workspace(ConvolutionPass pass, const ConvolutionGeometry& geometry,
                                      DType dtype);

}  // namespace plait::cpu::onednn
