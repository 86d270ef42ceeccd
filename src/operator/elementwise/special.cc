// Special functions, written in the primitives that every backend has.

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "operator/elementwise/elementwise.h"
#include "operator/elementwise/signs.h"
#include "plait/extension/function.h"
#include "plait/ops/special.h"
#include "tensor/autocast.h"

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

/// Above 2 the subtraction would lose digits, and the even part of Laplace's continued fraction
/// converges quickly.
Expr erf_complement(X x) {
  constexpr int kLevels = 20;
  constexpr double kUnderflows = 30;
  const Expr z = minimum(x, kUnderflows);
  const Expr base = 2 * z * z;
  Expr fraction = base + (4 * kLevels + 1);
  for (int level = kLevels; level > 0; --level) {
    fraction = base + (4 * level - 3) - (2 * level * (2 * level - 1)) / fraction;
  }
  return select(x > 2, z * erf_slope(z) / fraction, 1 - erf(x));
}

/// Winitzki's approximation is good to three digits, and each of Halley's steps triples that.
Expr erf_inverse(X x) {
  constexpr double kA = 0.147;
  const Expr size = abs(x);
  const Expr depth = -(log1p(-size) + log1p(size));
  const Expr middle = 2 / (pi * kA) - 0.5 * depth;
  Expr y = sqrt(abs(depth) / kA / (sqrt(middle * middle + depth / kA) + middle));
  for (int step = 0; step < 2; ++step) {
    const Expr excess = select(y > 2, (1 - size) - erf_complement(y), erf(y) - size);
    const Expr newton = excess / erf_slope(y);
    y = y - newton / (1 + y * newton);
  }
  return with_sign_of(select(size == 1, kInfinity, y), x);
}

const Elementwise kLogGamma(
    "log_gamma", Typing::kFloating, [](X x) { return log_gamma(x); },
    [](X x, X, X g) { return g * psi(x); });
const Elementwise kPsi("psi", Typing::kFloating, [](X x) { return psi(x); });
const Elementwise kErfComplement(
    "erf_complement", Typing::kFloating, [](X x) { return erf_complement(x); },
    [](X x, X, X g) { return -g * erf_slope(x); });
const Elementwise kErfInverse(
    "erf_inverse", Typing::kFloating, [](X x) { return erf_inverse(x); },
    [](X, X y, X g) { return g / erf_slope(y); });

/// The formulas subtract terms that are larger than their results.
Tensor in_float64(const Elementwise& op, const Tensor& x) {
  const DType dtype = autocast(is_floating(x.dtype()) ? x.dtype() : float32, Autocast::kFloat32);
  return op(x.astype(float64)).astype(dtype);
}

}  // namespace

Tensor lgamma(const Tensor& x) {
  PLAIT_FUNCTION_IN(kPlait, lgamma, "lgamma(x)", "The logarithm of the gamma function's magnitude.",
                    x);
  return in_float64(kLogGamma, x);
}

Tensor digamma(const Tensor& x) {
  PLAIT_FUNCTION_IN(kPlait, digamma, "digamma(x)", "The derivative of `lgamma`.", x);
  return in_float64(kPsi, x);
}

Tensor erfc(const Tensor& x) {
  PLAIT_FUNCTION_IN(kPlait, erfc, "erfc(x)", "1 - erf(x), accurate for a large x.", x);
  return in_float64(kErfComplement, x);
}

Tensor erfinv(const Tensor& x) {
  PLAIT_FUNCTION_IN(kPlait, erfinv, "erfinv(x)", "The inverse of `erf`. It is NaN outside [-1, 1].",
                    x);
  return in_float64(kErfInverse, x);
}

}  // namespace plait
