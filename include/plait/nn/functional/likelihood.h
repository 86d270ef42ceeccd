#pragma once

#include <string_view>

#include "plait/tensor.h"

namespace plait::nn::functional {

/// Negative log-likelihoods, with reductions as in loss.h. `full` adds the terms that are constant.

/// `input` is the mean. The variance may lack the last axis, and counts as at least `eps`.
Tensor gaussian_nll_loss(const Tensor& input, const Tensor& target, const Operand& var,
                         bool full = false, double eps = 1e-6, std::string_view reduction = "mean");
/// `input` is the rate, to which `eps` is added, or with `log_input` its logarithm.
Tensor poisson_nll_loss(const Tensor& input, const Tensor& target, bool log_input = true,
                        bool full = false, double eps = 1e-8, std::string_view reduction = "mean");
/// `input` holds logits, and `target` 1 or -1.
Tensor soft_margin_loss(const Tensor& input, const Tensor& target,
                        std::string_view reduction = "mean");

}  // namespace plait::nn::functional
