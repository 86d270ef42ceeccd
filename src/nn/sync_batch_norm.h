#pragma once

#include "plait/tensor.h"

namespace plait::nn {

/// `functional::batch_norm` in training, with the statistics of all ranks' samples. Every rank must
/// call it.
Tensor batch_norm_over_ranks(const Tensor& input, const Tensor& running_mean,
                             const Tensor& running_var, const Tensor& weight, const Tensor& bias,
                             double momentum, double eps);

}  // namespace plait::nn
