#pragma once

#include <cstdint>

#include "plait/tensor.h"

namespace plait::nn::functional {

/// The softmax of `logits` plus Gumbel noise, over the temperature `tau`. With `hard` the result is
/// one-hot, and keeps the gradient of the softmax.
Tensor gumbel_softmax(const Tensor& logits, double tau = 1, bool hard = false,
                      std::int64_t dim = -1);

}  // namespace plait::nn::functional
