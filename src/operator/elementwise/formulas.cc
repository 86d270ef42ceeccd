// Short formulas of the basic elementwise functions.

#include <limits>
#include <numbers>

#include "core/fail.h"
#include "operator/elementwise/elementwise.h"
#include "operator/elementwise/straight_through.h"
#include "operator/elementwise/widened_float.h"
#include "plait/extension/function.h"
#include "plait/ops/bits.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/special.h"

namespace plait {
namespace {

using expr::Expr;
using std::numbers::pi;
using X = const Expr&;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Expr times_logarithm(X x, X y, X logarithm) {
  return select((x == 0) * (y == y), 0, x * logarithm);
}
/// `a / b`, but 0 for 0 over 0.
Expr quotient(X a, X b) { return a / select((a == 0) * (b == 0), 1, b); }

const Elementwise kXLogY(
    "xlogy", Typing::kFloating, [](X x, X y) { return times_logarithm(x, y, log(y)); },
    [](X x, X y, X, X g) { return g * log(select((x == 0) * (y <= 0), 1, y)); },
    [](X x, X y, X, X g) { return g * quotient(x, y); });
const Elementwise kXLog1pY(
    "xlog1py", Typing::kFloating, [](X x, X y) { return times_logarithm(x, y, log1p(y)); },
    [](X x, X y, X, X g) { return g * log1p(select((x == 0) * (y <= -1), 0, y)); },
    [](X x, X y, X, X g) { return g * quotient(x, 1 + y); });
const Elementwise kLogit(
    "logit", Typing::kFloating, [](X x) { return log(x / (1 - x)); },
    [](X x, X, X g) { return g / (x * (1 - x)); });
// Near 0 the quotient's derivative would cancel, so the series takes over.
const Elementwise kSinc("sinc", Typing::kFloating, [](X x) {
  const Expr is_small = abs(x) < 0.02;
  const Expr angle = pi * select(is_small, 1, x);
  const Expr square = select(is_small, pi * x, 0) * select(is_small, pi * x, 0);
  const Expr series = 1 - square / 6 * (1 - square / 20 * (1 - square / 42));
  return select(is_small, series, sin(angle) / angle);
});
const Elementwise kLerp(
    "lerp", Typing::kFloating,
    [](X a, X b, X w) { return select(w < 0.5, a + w * (b - a), b - (1 - w) * (b - a)); },
    [](X, X, X w, X, X g) { return g * (1 - w); }, [](X, X, X w, X, X g) { return g * w; },
    [](X a, X b, X, X, X g) { return g * (b - a); });
// `remainder` is exact for operands of one sign, so the divisor takes the dividend's sign.
const Elementwise kFmod("fmod", Typing::kNumeric, [](X a, X b) {
  const Expr divisor = select((a < 0) == (b < 0), b, -b);
  const Expr rest(expr::Primitive::kRemainder, a, divisor);
  // The lowest integer stays negative when negated. A dividend of -0 keeps its sign.
  const Expr overflowed = select(a < 0, 0, divisor < 0);
  return select(overflowed, a, select(rest == a, a, rest));
});
const Elementwise kStraightThrough(
    "straight_through", Typing::kFloating,
    [](X value, X carrier) { return select(carrier, value, value); },
    [](X, X, X, X) { return Expr(0); }, [](X, X, X, X g) { return g; });
const Elementwise kAddProduct("addcmul", DTypeRule(Typing::kNumeric).inner(),
                              [](X x, X a, X b, X scale) { return x + a * scale * b; });
const Elementwise kAddQuotient("addcdiv", kInnerFloating,
                               [](X x, X a, X b, X scale) { return x + a * scale / b; });

const Elementwise kMakeFinite("make_finite", kInnerFloating, [](X x, X nan, X high, X low) {
  return select(x != x, nan, select(x == kInfinity, high, select(x == -kInfinity, low, x)));
});

Tensor add_product(const Tensor& x, const Tensor& a, const Operand& b, const Operand& scale) {
  PLAIT_COMPOSITE_IN(kCore, add_product, "add_product(x, a, b, scale=1)",
                     "x + a * scale * b, in one pass.");
  return kAddProduct(x, a, b, scale);
}

Tensor add_quotient(const Tensor& x, const Tensor& a, const Tensor& b, const Operand& scale) {
  PLAIT_COMPOSITE_IN(kCore, add_quotient, "add_quotient(x, a, b, scale=1)",
                     "x + a * scale / b, in one pass.");
  return kAddQuotient(x, a, b, scale);
}

}  // namespace

Tensor straight_through(const Tensor& value, const Tensor& carrier) {
  return kStraightThrough(value.detach(), carrier);
}

Tensor xlogy(const Operand& x1, const Operand& x2) {
  PLAIT_COMPOSITE_IN(kPlait, xlogy, "xlogy(x1, x2)", "x1 * log(x2), but 0 where x1 is 0.");
  return kXLogY(x1, x2);
}

Tensor xlog1py(const Operand& x1, const Operand& x2) {
  PLAIT_COMPOSITE_IN(kPlait, xlog1py, "xlog1py(x1, x2)", "x1 * log1p(x2), but 0 where x1 is 0.");
  return kXLog1pY(x1, x2);
}

Tensor logit(const Tensor& x, std::optional<double> eps) {
  PLAIT_COMPOSITE_IN(kPlait, logit, "logit(x, eps=None)",
                     "The inverse of `sigmoid`. With `eps`, x is first clipped to [eps, 1 - eps].");
  return kLogit(eps ? clip(x, *eps, 1 - *eps) : x);
}

Tensor sinc(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, sinc, "sinc(x)", "sin(pi * x) / (pi * x), and 1 at 0.");
  return kSinc(x);
}

Tensor exp2(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, exp2, "exp2(x)", "2 to the power of each element.");
  return pow(2.0, x);
}

Tensor deg2rad(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, deg2rad, "deg2rad(x)", "Degrees as radians.");
  return x * (pi / 180);
}

Tensor rad2deg(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, rad2deg, "rad2deg(x)", "Radians as degrees.");
  return x * (180 / pi);
}

Tensor lerp(const Operand& start, const Operand& end, const Operand& weight) {
  PLAIT_COMPOSITE_IN(kPlait, lerp, "lerp(start, end, weight)",
                     "start + weight * (end - start), which is exact at both ends.");
  return kLerp(start, end, weight);
}

Tensor fmod(const Tensor& x1, const Operand& x2) {
  PLAIT_COMPOSITE_IN(kPlait, fmod, "fmod(x1, x2)", "The remainder that has the sign of x1.");
  return kFmod(x1, x2);
}

Tensor fmax(const Tensor& x1, const Tensor& x2) {
  PLAIT_COMPOSITE_IN(kPlait, fmax, "fmax(x1, x2)", "`maximum`, except that NaN loses.");
  return where((x1 >= x2) | isnan(x2), x1, x2);
}

Tensor fmin(const Tensor& x1, const Tensor& x2) {
  PLAIT_COMPOSITE_IN(kPlait, fmin, "fmin(x1, x2)", "`minimum`, except that NaN loses.");
  return where((x1 <= x2) | isnan(x2), x1, x2);
}

Tensor heaviside(const Tensor& x1, const Operand& x2) {
  PLAIT_COMPOSITE_IN(kPlait, heaviside, "heaviside(x1, x2)",
                     "0 where x1 is negative, x2 where it is 0, and 1 where it is positive.");
  return where(x1 == 0, x2, clip(sign(x1), 0, {}));
}

Tensor nan_to_num(const Tensor& x, double nan, std::optional<double> posinf,
                  std::optional<double> neginf) {
  PLAIT_FUNCTION_IN(kPlait, nan_to_num, "nan_to_num(x, nan=0.0, posinf=None, neginf=None)",
                    "Replaces NaN and the infinities. By default, those become the dtype's extreme "
                    "finite values.",
                    x, nan, posinf, neginf);
  if (!is_floating(x.dtype())) return x.copy();
  const double most = finfo(x.dtype()).max;
  return kMakeFinite(x, nan, posinf.value_or(most), neginf.value_or(-most));
}

Tensor isposinf(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, isposinf, "isposinf(x)", "True for plus infinity.");
  return x == kInfinity;
}

Tensor isneginf(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, isneginf, "isneginf(x)", "True for minus infinity.");
  return x == -kInfinity;
}

Tensor isclose(const Tensor& x1, const Operand& x2, double rtol, double atol, bool equal_nan) {
  PLAIT_FUNCTION_IN(kPlait, isclose, "isclose(x1, x2, rtol=1e-5, atol=1e-8, equal_nan=False)",
                    "True where `abs(x1 - x2) <= atol + rtol * abs(x2)`. An infinity is close only "
                    "to itself.",
                    x1, x2, rtol, atol, equal_nan);
  return naming_errors("isclose", [&] {
    if (!(rtol >= 0 && atol >= 0)) {
      fail(ErrorKind::kValue, "rtol and atol must not be negative; received {} and {}", rtol, atol);
    }
    const auto real = [](const Tensor& x) {
      return is_floating(x.dtype()) ? widened(x.detach()) : x.astype(float64);
    };
    const Tensor a = real(x1);
    const Tensor b =
        x2.is_tensor() ? real(x2.tensor()) : full({}, x2.scalar(), {a.dtype(), a.device()});
    const Tensor gap = abs(a - b);
    const Tensor close = equal(x1, x2) | (isfinite(gap) & (gap <= atol + rtol * abs(b)));
    return equal_nan ? close | (isnan(a) & isnan(b)) : close;
  });
}

}  // namespace plait
