#pragma once

#include "plait/tensor.h"

namespace plait::nn::functional {

/// `input` where it exceeds `threshold`, and otherwise `value`.
Tensor threshold(const Tensor& input, double threshold, double value);
/// 0 within `lambd` of 0. Beyond that, the first keeps the input, and the second moves it by
/// `lambd` towards 0.
Tensor hardshrink(const Tensor& input, double lambd = 0.5);
Tensor softshrink(const Tensor& input, double lambd = 0.5);
/// `input - tanh(input)`.
Tensor tanhshrink(const Tensor& input);

}  // namespace plait::nn::functional
