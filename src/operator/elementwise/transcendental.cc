#include "operator/elementwise/elementwise.h"
#include "plait/extension/function.h"
#include "plait/ops/elementwise.h"

namespace plait {
namespace {

using expr::Expr;
using expr::Primitive;
using X = const Expr&;
constexpr Typing kFloating = Typing::kFloating;

const Elementwise kSqrt("sqrt", kFloating, [](X x) { return sqrt(x); });
const Elementwise kRsqrt(
    "rsqrt", kWideFloating, [](X x) { return 1 / sqrt(x); },
    [](X, X y, X g) { return g * -0.5 * y * y * y; });
const Elementwise kExp("exp", kWideFloating, [](X x) { return exp(x); });
const Elementwise kExpm1("expm1", kWideFloating, [](X x) { return Expr(Primitive::kExpm1, x); });
const Elementwise kLog("log", kWideFloating, [](X x) { return log(x); });
const Elementwise kLog1p("log1p", kWideFloating, [](X x) { return log1p(x); });
const Elementwise kLog2("log2", kWideFloating, [](X x) { return Expr(Primitive::kLog2, x); });
const Elementwise kLog10("log10", kWideFloating, [](X x) { return Expr(Primitive::kLog10, x); });
const Elementwise kSin("sin", kFloating, [](X x) { return sin(x); });
const Elementwise kCos("cos", kFloating, [](X x) { return cos(x); });
const Elementwise kTan(
    "tan", kWideFloating, [](X x) { return sin(x) / cos(x); },
    [](X, X y, X g) { return g * (1 + y * y); });
const Elementwise kTanh("tanh", kFloating, [](X x) { return Expr(Primitive::kTanh, x); });
const Elementwise kSigmoid("sigmoid", kFloating, [](X x) { return sigmoid(x); });
const Elementwise kErf("erf", kFloating, [](X x) { return erf(x); });

/// `a - b`, but 0 and not NaN for two like infinities.
Expr gap(X a, X b) { return select((a == b) * (a - a != 0), 0, a - b); }

const Elementwise kLogAddExp(
    "logaddexp", kFloating, [](X a, X b) { return maximum(a, b) + log1p(exp(-abs(gap(a, b)))); },
    [](X a, X b, X, X g) { return g * sigmoid(gap(a, b)); },
    [](X a, X b, X, X g) { return g * sigmoid(gap(b, a)); });

}  // namespace

Tensor sqrt(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, sqrt, "sqrt(x)", "The square root of each element.");
  return kSqrt(x);
}

Tensor rsqrt(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, rsqrt, "rsqrt(x)", "1 / sqrt(x).");
  return kRsqrt(x);
}

Tensor exp(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, exp, "exp(x)", "e to the power of each element.");
  return kExp(x);
}

Tensor expm1(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, expm1, "expm1(x)", "exp(x) - 1, accurate near 0.");
  return kExpm1(x);
}

Tensor log(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, log, "log(x)", "The natural logarithm of each element.");
  return kLog(x);
}

Tensor log1p(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, log1p, "log1p(x)", "log(1 + x), accurate near 0.");
  return kLog1p(x);
}

Tensor log2(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, log2, "log2(x)", "The base-2 logarithm of each element.");
  return kLog2(x);
}

Tensor log10(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, log10, "log10(x)", "The base-10 logarithm of each element.");
  return kLog10(x);
}

Tensor sin(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, sin, "sin(x)", "The sine of each element, in radians.");
  return kSin(x);
}

Tensor cos(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, cos, "cos(x)", "The cosine of each element, in radians.");
  return kCos(x);
}

Tensor tan(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, tan, "tan(x)", "The tangent of each element, in radians.");
  return kTan(x);
}

Tensor tanh(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, tanh, "tanh(x)", "The hyperbolic tangent of each element.");
  return kTanh(x);
}

Tensor sigmoid(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, sigmoid, "sigmoid(x)", "1 / (1 + exp(-x)).");
  return kSigmoid(x);
}

Tensor erf(const Tensor& x) {
  PLAIT_COMPOSITE_IN(kPlait, erf, "erf(x)", "The error function of each element.");
  return kErf(x);
}

Tensor logaddexp(const Operand& x1, const Operand& x2) {
  PLAIT_COMPOSITE_IN(kPlait, logaddexp, "logaddexp(x1, x2)",
                     "log(exp(x1) + exp(x2)), without overflow.");
  return kLogAddExp(x1, x2);
}

}  // namespace plait
