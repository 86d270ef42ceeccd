#pragma once

#include <optional>

#include "operator/normalization/running_statistics.h"
#include "plait/tensor.h"

namespace plait::nn {

/// `functional::batch_norm` in training, with the statistics of all ranks' samples. Every rank must
/// call it.
Tensor batch_norm_over_ranks(const Tensor& input, const RunningStatistics& running,
                             const Tensor& weight, const Tensor& bias,
                             std::optional<double> momentum, double eps);

}  // namespace plait::nn
