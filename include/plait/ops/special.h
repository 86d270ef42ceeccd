#pragma once

#include <optional>

#include "plait/tensor.h"

/// Special functions and other formulas, by the rules of elementwise.h.
namespace plait {

/// These four work in float64, and round to the input's dtype.
/// The logarithm of the gamma function's magnitude.
Tensor lgamma(const Tensor& x);
/// The derivative of `lgamma`.
Tensor digamma(const Tensor& x);
/// `1 - erf(x)`, accurate for a large `x`.
Tensor erfc(const Tensor& x);
/// The inverse of `erf`. It is NaN outside [-1, 1].
Tensor erfinv(const Tensor& x);

/// `x1 * log(x2)` and `x1 * log1p(x2)`, but 0 where `x1` is 0 and `x2` is not NaN.
Tensor xlogy(const Operand& x1, const Operand& x2);
Tensor xlog1py(const Operand& x1, const Operand& x2);
/// The inverse of `sigmoid`. With `eps`, `x` is first clipped to [eps, 1 - eps].
Tensor logit(const Tensor& x, std::optional<double> eps = {});
/// `sin(pi x) / (pi x)`, and 1 at 0.
Tensor sinc(const Tensor& x);
Tensor exp2(const Tensor& x);
Tensor deg2rad(const Tensor& x);
Tensor rad2deg(const Tensor& x);

/// `start + weight * (end - start)`, which is exact at both ends.
Tensor lerp(const Operand& start, const Operand& end, const Operand& weight);
/// The remainder that has the sign of `x1`.
Tensor fmod(const Tensor& x1, const Operand& x2);
/// `maximum` and `minimum`, except that NaN loses.
Tensor fmax(const Tensor& x1, const Tensor& x2);
Tensor fmin(const Tensor& x1, const Tensor& x2);
/// 0 where `x1` is negative, `x2` where it is 0, and 1 where it is positive.
Tensor heaviside(const Tensor& x1, const Operand& x2);

/// By default, the infinities become the dtype's extreme finite values.
Tensor nan_to_num(const Tensor& x, double nan = 0, std::optional<double> posinf = {},
                  std::optional<double> neginf = {});
Tensor isposinf(const Tensor& x);
Tensor isneginf(const Tensor& x);
/// True where `abs(x1 - x2) <= atol + rtol * abs(x2)`. An infinity is close only to itself.
Tensor isclose(const Tensor& x1, const Operand& x2, double rtol = 1e-5, double atol = 1e-8,
               bool equal_nan = false);

}  // namespace plait
