#pragma once

#include <cstdint>

#include "plait/tensor.h"

namespace plait::nn::functional {

/// `input / (k + alpha * m)^beta`, where `m` is the mean square of `size` neighbouring channels.
Tensor local_response_norm(const Tensor& input, std::int64_t size, double alpha = 1e-4,
                           double beta = 0.75, double k = 1);

}  // namespace plait::nn::functional
