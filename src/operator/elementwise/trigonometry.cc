// Inverse and hyperbolic functions, written in the primitives that every backend has.

#include "plait/ops/trigonometry.h"

#include <limits>
#include <numbers>

#include "operator/elementwise/elementwise.h"
#include "operator/elementwise/signs.h"
#include "plait/extension/function.h"

namespace plait {
namespace {

using expr::Expr;
using expr::Primitive;
using std::numbers::ln2;
using X = const Expr&;

/// The cosine of the angle that has this sine.
Expr cosine_for(X sine) { return sqrt((1 - sine) * (1 + sine)); }

Expr distance(X a, X b) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Expr larger = maximum(abs(a), abs(b));
  const Expr ratio = select(larger == 0, 0, minimum(abs(a), abs(b)) / larger);
  return select((abs(a) == kInfinity) + (abs(b) == kInfinity), kInfinity,
                larger * sqrt(1 + ratio * ratio));
}

/// `a / length`, and 0 at the origin.
Expr share(X a, X length) { return a / select(length == 0, 1, length); }

const Elementwise kAsin(
    "asin", kWideFloating, [](X x) { return atan2(x, cosine_for(x)); },
    [](X x, X, X g) { return g / cosine_for(x); });
const Elementwise kAcos(
    "acos", kWideFloating, [](X x) { return atan2(cosine_for(x), x); },
    [](X x, X, X g) { return -g / cosine_for(x); });
const Elementwise kAtan(
    "atan", Typing::kFloating, [](X x) { return atan2(x, 1); },
    [](X x, X, X g) { return g / (1 + x * x); });
const Elementwise kAtan2(
    "atan2", Typing::kFloating, [](X y, X x) { return atan2(y, x); },
    [](X y, X x, X, X g) { return g * share(share(x, distance(y, x)), distance(y, x)); },
    [](X y, X x, X, X g) { return -g * share(share(y, distance(y, x)), distance(y, x)); });
const Elementwise kHypot(
    "hypot", Typing::kFloating, [](X a, X b) { return distance(a, b); },
    [](X a, X, X y, X g) { return g * share(a, y); },
    [](X, X b, X y, X g) { return g * share(b, y); });

/// `exp(x) / 2`, which is finite for a little longer than `exp(x)`.
Expr half_exp(X x) { return 0.5 * exp(0.5 * x) * exp(0.5 * x); }

Expr hyperbolic_cosine(X x) { return half_exp(x) + 0.25 / half_exp(x); }

Expr hyperbolic_sine(X x) {
  const Expr grown(Primitive::kExpm1, abs(x));
  return with_sign_of(select(abs(x) > 20, half_exp(abs(x)), 0.5 * (grown + grown / (grown + 1))),
                      x);
}

/// From here on, 1 is lost beside a square.
constexpr double kLarge = 0x1p28;

const Elementwise kSinh(
    "sinh", kWideFloating, [](X x) { return hyperbolic_sine(x); },
    [](X x, X, X g) { return g * hyperbolic_cosine(abs(x)); });
const Elementwise kCosh(
    "cosh", kWideFloating, [](X x) { return hyperbolic_cosine(abs(x)); },
    // Unlike `hyperbolic_sine`, this has the right derivative at 0.
    [](X x, X y, X g) { return g * y * Expr(Primitive::kTanh, x); });
const Elementwise kAsinh(
    "asinh", Typing::kFloating,
    [](X x) {
      const Expr moderate = log1p(abs(x) + x * x / (1 + sqrt(1 + x * x)));
      return with_sign_of(select(abs(x) > kLarge, log(abs(x)) + ln2, moderate), x);
    },
    [](X x, X, X g) { return g / distance(x, 1); });
const Elementwise kAcosh(
    "acosh", Typing::kFloating,
    [](X x) { return select(x > kLarge, log(x) + ln2, log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))); },
    [](X x, X, X g) { return g / (sqrt(x - 1) * sqrt(x + 1)); });
const Elementwise kAtanh(
    "atanh", Typing::kFloating,
    [](X x) { return with_sign_of(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x); },
    [](X x, X, X g) { return g / ((1 - x) * (1 + x)); });

}  // namespace

Tensor asin(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, asin, "asin(x)", "The inverse sine of each element, in radians.");
  return kAsin(x);
}

Tensor acos(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, acos, "acos(x)", "The inverse cosine of each element, in radians.");
  return kAcos(x);
}

Tensor atan(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, atan, "atan(x)", "The inverse tangent of each element, in radians.");
  return kAtan(x);
}

Tensor atan2(const Operand& x1, const Operand& x2) {
  PLAIT_COMPOSITE_IN(kPlait, atan2, "atan2(x1, x2)",
                     "The angle of the point (x2, x1), from -pi to pi.");
  return kAtan2(x1, x2);
}

Tensor hypot(const Operand& x1, const Operand& x2) {
  PLAIT_COMPOSITE_IN(kPlait, hypot, "hypot(x1, x2)", "sqrt(x1**2 + x2**2), without overflow.");
  return kHypot(x1, x2);
}

Tensor sinh(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, sinh, "sinh(x)", "The hyperbolic sine of each element.");
  return kSinh(x);
}

Tensor cosh(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, cosh, "cosh(x)", "The hyperbolic cosine of each element.");
  return kCosh(x);
}

Tensor asinh(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, asinh, "asinh(x)", "The inverse hyperbolic sine of each element.");
  return kAsinh(x);
}

Tensor acosh(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, acosh, "acosh(x)", "The inverse hyperbolic cosine of each element.");
  return kAcosh(x);
}

Tensor atanh(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, atanh, "atanh(x)", "The inverse hyperbolic tangent of each element.");
  return kAtanh(x);
}

}  // namespace plait
