#pragma once

#include <cstdint>

#include "plait/tensor.h"

/// Draws from distributions whose parameters are floating tensors, by the rules of random.h. A
/// parameter out of its range is a value error.
namespace plait {

/// 1 with each probability, and otherwise 0, in the same dtype.
Tensor bernoulli(const Tensor& probabilities);
/// int64 positions along the last axis, with chances in proportion to `weights`.
Tensor multinomial(const Tensor& weights, Dim num_samples, bool replacement = false);

/// These three draw on the CPU, and copy the result to the parameters' device and dtype.
Tensor poisson(const Tensor& rate);
/// The number of successes in `count` trials. The two broadcast.
Tensor binomial(const Tensor& count, const Tensor& probability);
/// Gamma variates of scale 1. The gradient holds each one's quantile fixed, and has no gradient
/// itself.
Tensor standard_gamma(const Tensor& concentration);

}  // namespace plait
