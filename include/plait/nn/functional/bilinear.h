#pragma once

#include "plait/tensor.h"

namespace plait::nn::functional {

/// For each matrix `W` of `weight`, `input1 W input2` over the last axes, plus the bias.
Tensor bilinear(const Tensor& input1, const Tensor& input2, const Tensor& weight,
                const Tensor& bias = {});

}  // namespace plait::nn::functional
