// Special functions, written in the primitives that every backend has.

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "operator/elementwise/elementwise.h"
#include "operator/elementwise/signs.h"
#include "plait/extension/function.h"
#include "plait/ops/special.h"

namespace plait {
namespace {

using expr::Expr;
using expr::Primitive;
using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using X = const Expr&;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// From here on, Stirling's series with these Bernoulli numbers, B2 to B14, is exact in float64.
constexpr int kStirlingStart = 10;
constexpr std::array<double, 7> kBernoulli = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                              5.0 / 66, -691.0 / 2730, 7.0 / 6};

/// The sum of `B(n) / divisor(n) / z^(n - 2)` over the even `n`.
Expr bernoulli_series(X z, int (*divisor)(int)) {
  const Expr ratio = 1 / (z * z);
  Expr total;
  for (int k = std::ssize(kBernoulli); k > 0; --k) {
    const double coefficient = kBernoulli[k - 1] / divisor(2 * k);
    total = total.defined() ? total * ratio + coefficient : coefficient;
  }
  return total;
}

/// `pi x`, less whole half turns. Where `x` needs no reflection, it is an angle that is no pole.
Expr reflection_angle(X x) { return select(x < 0, pi * (x - Expr(Primitive::kRound, x)), 1); }

Expr log_gamma(X x) {
  const Expr z = select(x < 0, 1 - x, x);
  const Expr is_small = z < kStirlingStart;
  Expr product = z;
  for (int k = 1; k < kStirlingStart; ++k) product = product * (z + k);
  const Expr w = select(is_small, z + kStirlingStart, z);
  const Expr series = bernoulli_series(w, [](int n) { return n * (n - 1); }) / w;
  const Expr value = (w - 0.5) * (log(w) - 1) + 0.5 * (std::log(2 * pi) - 1) + series -
                     log(select(is_small, product, 1));
  const Expr reflected = log(pi / abs(sin(reflection_angle(x)))) - value;
  return select(x < 0, select(x == -kInfinity, kInfinity, reflected),
                select((x == 1) + (x == 2), 0, value));
}

Expr psi(X x) {
  const Expr z = select(x < 0, 1 - x, x);
  const Expr is_small = z < kStirlingStart;
  Expr steps = 1 / z;
  for (int k = 1; k < kStirlingStart; ++k) steps = steps + 1 / (z + k);
  const Expr w = select(is_small, z + kStirlingStart, z);
  const Expr series = bernoulli_series(w, [](int n) { return n; }) / (w * w);
  const Expr value = log(w) - 0.5 / w - series - select(is_small, steps, 0);
  const Expr angle = reflection_angle(x);
  return select(x < 0, select(angle == 0, kNan, value - pi * cos(angle) / sin(angle)), value);
}

Expr erf_slope(X x) { return 2 * inv_sqrtpi * exp(-(x * x)); }

/// Horner's rule, with the coefficients from the constant term up.
Expr polynomial(X x, std::initializer_list<double> coefficients) {
  Expr total;
  for (auto term = std::rbegin(coefficients); term != std::rend(coefficients); ++term)
    total = total.defined() ? total * x + *term : *term;
  return total;
}

/// Chebyshev fits that are good to float32's precision, over its range. `erfinv(x) / x` is smooth
/// in the `depth`, `-log(1 - x^2)`, and in the tails in its square root (Giles, 2010).
Expr erf_inverse_ratio(X depth) {
  const Expr near =
      polynomial(depth - 2.5, {1.50140936, 0.2466402791, -0.004177392875, -0.001252726392,
                               0.0002183493862, -4.972419689e-06, -3.463985268e-06, 4.681313481e-07,
                               2.33359672e-08, -8.93192597e-09});
  const Expr far =
      polynomial(sqrt(depth) - 3, {2.832976795, 1.001675051, 0.009445697446, -0.007638866126,
                                   0.005683118556, -0.003589185369, 0.001495967774,
                                   -7.340789717e-05, -0.0003188478499, 0.000127476385});
  return select(depth < 5, near, far);
}

Expr depth_of(X x) { return -log((1 - x) * (1 + x)); }

Expr short_erf_inverse(X x) { return x * erf_inverse_ratio(depth_of(x)); }

/// A third fit covers the rest of float64's range. One of Halley's steps then triples the number of
/// digits.
Expr erf_inverse(X x) {
  const Expr size = abs(x);
  const Expr depth = depth_of(size);
  const Expr farthest =
      polynomial(sqrt(depth) - 5, {4.849906406, 1.010300275, -0.0001387684678, -0.0002137151151,
                                   7.59383377e-05, -2.190993612e-05, 4.894249753e-06});
  const Expr y = size * select(depth < 15.8, erf_inverse_ratio(depth), farthest);
  const Expr newton = select(size > 0.5, (1 - size) - erfc(y), erf(y) - size) / erf_slope(y);
  return with_sign_of(select(size == 1, kInfinity, y - newton / (1 + y * newton)), x);
}

constexpr DTypeRule kRule = kWideFloating.inner();

const Elementwise kLogGamma(
    "log_gamma", kRule.in_float64(), [](X x) { return log_gamma(x); },
    [](X x, X, X g) { return g * psi(x); });
const Elementwise kPsi("psi", kRule.in_float64(), [](X x) { return psi(x); });
const Elementwise kErfComplement("erf_complement", kRule, [](X x) { return erfc(x); });

constexpr auto kInverseSlope = [](X, X y, X g) { return g / erf_slope(y); };
const Elementwise kErfInverse(
    "erf_inverse", kRule, [](X x) { return erf_inverse(x); }, kInverseSlope);
const Elementwise kShortErfInverse(
    "short_erf_inverse", kRule, [](X x) { return short_erf_inverse(x); }, kInverseSlope);

}  // namespace

Tensor lgamma(const Tensor& x) {
  PLAIT_FUNCTION_IN(kPlait, lgamma, "lgamma(x)", "The logarithm of the gamma function's magnitude.",
                    x);
  return kLogGamma(x);
}

Tensor digamma(const Tensor& x) {
  PLAIT_FUNCTION_IN(kPlait, digamma, "digamma(x)", "The derivative of `lgamma`.", x);
  return kPsi(x);
}

Tensor erfc(const Tensor& x) {
  PLAIT_FUNCTION_IN(kPlait, erfc, "erfc(x)", "1 - erf(x), accurate for a large x.", x);
  return kErfComplement(x);
}

Tensor erfinv(const Tensor& x) {
  PLAIT_FUNCTION_IN(kPlait, erfinv, "erfinv(x)", "The inverse of `erf`. It is NaN outside [-1, 1].",
                    x);
  return (x.dtype() == float64 ? kErfInverse : kShortErfInverse)(x);
}

}  // namespace plait
