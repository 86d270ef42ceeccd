#pragma once

#include "plait/tensor.h"

namespace plait {

/// As `gru_sweep`, for `h = tanh(p + h @ weight.T)` or the same with ReLU. It is composed of a
/// matmul and elementwise operators for each step.
TensorList rnn_sweep(const Tensor& projected, const Tensor& weight, const Tensor& hidden,
                     const Tensor& active, bool is_reversed, bool is_relu);

}  // namespace plait
