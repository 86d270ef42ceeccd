#pragma once

#include "plait/tensor.h"

namespace plait::nn::functional {

/// `input @ weight.T + bias`, for an input of (..., in_features), a weight of (out_features,
/// in_features) and a bias, if any, of (out_features). They share one floating dtype.
Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias = {});

/// The same for a weight that is stored as int8, with a `scale` of (out_features) for its rows. The
/// result has the input's dtype. The weight is converted a block at a time, and has no gradient.
Tensor int8_linear(const Tensor& input, const Tensor& weight, const Tensor& scale,
                   const Tensor& bias = {});

}  // namespace plait::nn::functional
