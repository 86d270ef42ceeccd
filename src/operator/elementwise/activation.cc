#include "plait/nn/functional/activation.h"

#include <numbers>

#include "core/fail.h"
#include "operator/elementwise/elementwise.h"
#include "plait/extension/function.h"

namespace plait::nn::functional {
namespace {

using expr::Expr;
using X = const Expr&;
constexpr Typing kFloating = Typing::kFloating;

// Its gradient reads the result, which the next layer keeps anyway, so the input can be freed.
const Elementwise kRelu(
    "relu", Typing::kNumeric, [](X x) { return maximum(x, 0); },
    [](X, X y, X g) { return select(y <= 0, 0, g); });

const Elementwise kLeakyRelu("leaky_relu", kFloating,
                             [](X x, X slope) { return select(x > 0, x, x * slope); });

const Elementwise kGelu("gelu", kFloating,
                        [](X x) { return x * (0.5 + 0.5 * erf(x * (std::numbers::sqrt2 / 2))); });

// (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and keeps its precision in the negative tail.
constexpr double kGeluLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715 * kGeluLinear;
Expr gelu_gate(X x) { return sigmoid(x * (kGeluLinear + kGeluCubic * (x * x))); }

// The automatic derivative takes a third more steps.
const Elementwise kGeluTanh(
    "gelu_tanh", kFloating, [](X x) { return x * gelu_gate(x); },
    [](X x, X, X g) {
      const Expr gate = gelu_gate(x);
      return g * (gate + gate * (1 - gate) * x * (kGeluLinear + 3 * kGeluCubic * (x * x)));
    });

const Elementwise kSilu("silu", kFloating, [](X x) { return x * sigmoid(x); });

const Elementwise kSoftplus(
    "softplus", kWideFloating,
    [](X x, X beta, X threshold) {
      const Expr z = x * beta;
      return select(z > threshold, x, (maximum(z, 0) + log1p(exp(-abs(z)))) / beta);
    },
    [](X x, X beta, X threshold, X, X g) {
      return select(x * beta > threshold, g, g * sigmoid(x * beta));
    },
    // The other two operands are always numbers.
    [](X, X, X, X, X) { return Expr(0); }, [](X, X, X, X, X) { return Expr(0); });

}  // namespace

Tensor relu(const Tensor& input) {
  PLAIT_COMPOSITE_IN(kFunctional, relu, "relu(input)", "max(input, 0).");
  return kRelu(input);
}

Tensor leaky_relu(const Tensor& input, double negative_slope) {
  PLAIT_COMPOSITE_IN(kFunctional, leaky_relu, "leaky_relu(input, negative_slope=0.01)",
                     "`input` where it is positive, else `negative_slope * input`.");
  return kLeakyRelu(input, negative_slope);
}

Tensor silu(const Tensor& input) {
  PLAIT_COMPOSITE_IN(kFunctional, silu, "silu(input)", "input * sigmoid(input).");
  return kSilu(input);
}

Tensor softplus(const Tensor& input, double beta, double threshold) {
  PLAIT_COMPOSITE_IN(
      kFunctional, softplus, "softplus(input, beta=1.0, threshold=20.0)",
      "log(1 + exp(beta * input)) / beta, or `input` where `beta * input` is over `threshold`.");
  return kSoftplus(input, beta, threshold);
}

Tensor gelu(const Tensor& input, std::string_view approximate) {
  PLAIT_COMPOSITE_IN(
      kFunctional, gelu, "gelu(input, approximate='none')",
      "`input` times its standard normal probability. `approximate` is 'none' or 'tanh'.");
  if (approximate == "tanh") return kGeluTanh(input);
  if (approximate != "none") {
    fail(ErrorKind::kValue, "gelu: approximate must be 'none' or 'tanh', not '{}'", approximate);
  }
  return kGelu(input);
}

}  // namespace plait::nn::functional
