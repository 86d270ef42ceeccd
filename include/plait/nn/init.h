#pragma once

#include <optional>
#include <string_view>

#include "plait/tensor.h"

/// Each of these overwrites `tensor`, unseen by autograd, and returns it. The random ones take a
/// floating tensor and make one draw, whose values do not depend on the tensor's memory layout.
///
/// A weight is shaped `(outputs, inputs, window...)`. Its fan-in is `inputs` times the size of the
/// window, and its fan-out is `outputs` times that size.
namespace plait::nn::init {

Tensor constant_(const Tensor& tensor, Scalar val);
Tensor zeros_(const Tensor& tensor);
Tensor ones_(const Tensor& tensor);

/// Uniform between `a` and `b`.
Tensor uniform_(const Tensor& tensor, double a = 0, double b = 1);
Tensor normal_(const Tensor& tensor, double mean = 0, double std = 1);
/// The normal distribution within `[a, b]`. The bounds are values, not multiples of `std`, and the
/// interval must come within six times `std` of the mean.
Tensor trunc_normal_(const Tensor& tensor, double mean = 0, double std = 1, double a = -2,
                     double b = 2);

/// The standard deviation is `gain * sqrt(2 / (fan_in + fan_out))`.
Tensor xavier_uniform_(const Tensor& tensor, double gain = 1);
Tensor xavier_normal_(const Tensor& tensor, double gain = 1);

/// The standard deviation is `calculate_gain(nonlinearity, a) / sqrt(fan)`, where `mode` is
/// "fan_in" or "fan_out".
Tensor kaiming_uniform_(const Tensor& tensor, double a = 0, std::string_view mode = "fan_in",
                        std::string_view nonlinearity = "leaky_relu");
Tensor kaiming_normal_(const Tensor& tensor, double a = 0, std::string_view mode = "fan_in",
                       std::string_view nonlinearity = "leaky_relu");

/// Orthonormal rows or columns, whichever are fewer, times `gain`. The axes after the first count
/// as one.
Tensor orthogonal_(const Tensor& tensor, double gain = 1);
/// Normal values in a matrix, with the share `sparsity` of each column, rounded up, set to 0. It
/// makes two draws.
Tensor sparse_(const Tensor& tensor, double sparsity, double std = 0.01);
/// The weights with which a linear layer, or each group of a convolution, passes its input on.
Tensor eye_(const Tensor& tensor);
Tensor dirac_(const Tensor& tensor, std::int64_t groups = 1);

/// The factor on a weight's scale that makes up for `nonlinearity`. `param` is the slope of
/// "leaky_relu", 0.01 by default.
double calculate_gain(std::string_view nonlinearity, std::optional<double> param = {});

}  // namespace plait::nn::init
