#pragma once

#include <cstdint>
#include <string_view>

#include "plait/ops/elementwise.h"
#include "plait/tensor.h"

namespace plait::nn::functional {

using plait::sigmoid;
using plait::tanh;

Tensor relu(const Tensor& input);
Tensor leaky_relu(const Tensor& input, double negative_slope = 0.01);
/// `approximate` is "none" or "tanh".
Tensor gelu(const Tensor& input, std::string_view approximate = "none");
Tensor silu(const Tensor& input);
Tensor softplus(const Tensor& input, double beta = 1, double threshold = 20);

/// In the rest, integers become float32.
///
/// `input` held within the bounds. Unlike `clip`, it has no gradient on a bound.
Tensor hardtanh(const Tensor& input, double min_val = -1, double max_val = 1);
/// `hardtanh(input, 0, 6)`.
Tensor relu6(const Tensor& input);
/// `relu6(input + 3) / 6`.
Tensor hardsigmoid(const Tensor& input);
/// `input * hardsigmoid(input)`.
Tensor hardswish(const Tensor& input);

/// `input` where it is positive, else `alpha * (exp(input) - 1)`.
Tensor elu(const Tensor& input, double alpha = 1);
/// `input` where it is positive, else `alpha * (exp(input / alpha) - 1)`.
Tensor celu(const Tensor& input, double alpha = 1);
/// `elu`, with the scale and `alpha` that keep a mean of 0 and a variance of 1.
Tensor selu(const Tensor& input);
/// `input * tanh(softplus(input))`.
Tensor mish(const Tensor& input);
Tensor logsigmoid(const Tensor& input);
/// `input / (1 + abs(input))`.
Tensor softsign(const Tensor& input);

/// `leaky_relu` with one slope, or with one for each place along the second axis.
Tensor prelu(const Tensor& input, const Tensor& weight);
/// The first half along `dim`, times the sigmoid of the second.
Tensor glu(const Tensor& input, std::int64_t dim = -1);

}  // namespace plait::nn::functional
