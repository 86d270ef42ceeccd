#include "plait/nn/functional/activation.h"

#include <numbers>

#include "core/fail.h"
#include "operator/elementwise/elementwise.h"
#include "plait/extension/function.h"
#include "plait/ops/manipulation.h"
#include "tensor/tensor_impl.h"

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
Expr gelu_gate(X x, X square) { return sigmoid(x * (kGeluLinear + kGeluCubic * square)); }
// The gate is exactly 0 or 1 long before this. An infinite square times its slope would be NaN.
constexpr double kGeluLargestSquare = 1e4;

// The automatic derivative takes a third more steps.
const Elementwise kGeluTanh(
    "gelu_tanh", kFloating, [](X x) { return x * gelu_gate(x, x * x); },
    [](X x, X, X g) {
      const Expr square = minimum(x * x, kGeluLargestSquare);
      const Expr gate = gelu_gate(x, square);
      return g * (gate + gate * (1 - gate) * x * (kGeluLinear + 3 * kGeluCubic * square));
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

Expr bounded(X x, X low, X high) { return select(x <= low, low, select(x >= high, high, x)); }

const Elementwise kHardtanh("hardtanh", kFloating,
                            [](X x, X low, X high) { return bounded(x, low, high); });

// The gradient needs only the result, so the input need not be stored.
const Elementwise kRelu6(
    "relu6", kFloating, [](X x) { return bounded(x, 0, 6); },
    [](X, X y, X g) { return select(y <= 0, 0, select(y >= 6, 0, g)); });

const Elementwise kHardsigmoid("hardsigmoid", kFloating,
                               [](X x) { return (bounded(x, -3, 3) + 3) / 6; });

const Elementwise kHardswish("hardswish", kFloating, [](X x) {
  return select(x >= 3, x, bounded(x, -3, 3) * (bounded(x, -3, 3) + 3) / 6);
});

// The exponential never sees a positive number, whose overflow would put NaN in the gradient.
const Elementwise kElu("elu", kFloating, [](X x, X slope, X depth, X rate) {
  return select(x > 0, x * slope,
                depth * Expr(expr::Primitive::kExpm1, select(x > 0, 0, x) * rate));
});

// tanh(softplus(x)) is n / (n + 2) with n = (1 + exp(x))^2 - 1, and rounds to 1 from here on.
constexpr double kMishSaturation = 20;
Expr mish_numerator(X x) {
  const Expr power = exp(minimum(x, kMishSaturation));
  return power * (power + 2);
}

const Elementwise kMish(
    "mish", kFloating, [](X x) { return x * (mish_numerator(x) / (mish_numerator(x) + 2)); },
    [](X x, X, X g) {
      const Expr rest = 2 / (mish_numerator(x) + 2);
      const Expr gate = mish_numerator(x) * rest * 0.5;
      return g * (gate + minimum(x, kMishSaturation) * sigmoid(x) * rest * (1 + gate));
    });

const Elementwise kLogSigmoid(
    "logsigmoid", kFloating, [](X x) { return minimum(x, 0) - log1p(exp(-abs(x))); },
    [](X x, X, X g) { return g * sigmoid(-x); });

const Elementwise kSoftsign(
    "softsign", kFloating, [](X x) { return x / (1 + abs(x)); },
    [](X x, X, X g) { return g / (1 + abs(x)) / (1 + abs(x)); });

const Elementwise kSlopes("apply_prelu", kFloating,
                          [](X x, X slope) { return select(x > 0, x, x * slope); });

const Elementwise kGate("apply_glu", kFloating, [](X x, X gate) { return x * sigmoid(gate); });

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

Tensor hardtanh(const Tensor& input, double min_val, double max_val) {
  PLAIT_COMPOSITE_IN(kFunctional, hardtanh, "hardtanh(input, min_val=-1.0, max_val=1.0)",
                     "`input` held within the bounds, with no gradient on them.");
  if (!(min_val <= max_val)) {
    fail(ErrorKind::kValue, "hardtanh: min_val, {}, must not be above max_val, {}", min_val,
         max_val);
  }
  return min_val == 0 && max_val == 6 ? kRelu6(input) : kHardtanh(input, min_val, max_val);
}

Tensor relu6(const Tensor& input) {
  PLAIT_COMPOSITE_IN(kFunctional, relu6, "relu6(input)", "min(max(input, 0), 6).");
  return kRelu6(input);
}

Tensor hardsigmoid(const Tensor& input) {
  PLAIT_COMPOSITE_IN(kFunctional, hardsigmoid, "hardsigmoid(input)", "relu6(input + 3) / 6.");
  return kHardsigmoid(input);
}

Tensor hardswish(const Tensor& input) {
  PLAIT_COMPOSITE_IN(kFunctional, hardswish, "hardswish(input)", "input * hardsigmoid(input).");
  return kHardswish(input);
}

Tensor elu(const Tensor& input, double alpha) {
  PLAIT_COMPOSITE_IN(kFunctional, elu, "elu(input, alpha=1.0)",
                     "`input` where it is positive, else alpha * (exp(input) - 1).");
  return kElu(input, 1.0, alpha, 1.0);
}

Tensor celu(const Tensor& input, double alpha) {
  PLAIT_COMPOSITE_IN(kFunctional, celu, "celu(input, alpha=1.0)",
                     "`input` where it is positive, else alpha * (exp(input / alpha) - 1).");
  if (alpha == 0) fail(ErrorKind::kValue, "celu: alpha must not be 0");
  return kElu(input, 1.0, alpha, 1 / alpha);
}

Tensor selu(const Tensor& input) {
  PLAIT_COMPOSITE_IN(kFunctional, selu, "selu(input)",
                     "`elu`, scaled so as to keep a mean of 0 and a variance of 1.");
  constexpr double kScale = 1.0507009873554805;
  constexpr double kAlpha = 1.6732632423543772;
  return kElu(input, kScale, kScale * kAlpha, 1.0);
}

Tensor mish(const Tensor& input) {
  PLAIT_COMPOSITE_IN(kFunctional, mish, "mish(input)", "input * tanh(softplus(input)).");
  return kMish(input);
}

Tensor logsigmoid(const Tensor& input) {
  PLAIT_COMPOSITE_IN(kFunctional, logsigmoid, "logsigmoid(input)",
                     "log(sigmoid(input)), without underflow.");
  return kLogSigmoid(input);
}

Tensor softsign(const Tensor& input) {
  PLAIT_COMPOSITE_IN(kFunctional, softsign, "softsign(input)", "input / (1 + abs(input)).");
  return kSoftsign(input);
}

Tensor prelu(const Tensor& input, const Tensor& weight) {
  PLAIT_FUNCTION_IN(
      kFunctional, prelu, "prelu(input, weight)",
      "`leaky_relu` with one slope, or with one for each place along the second axis.", input,
      weight);
  const bool is_shared = weight.size().matches(1);
  if (weight.ndim() > 1 ||
      (!is_shared && (input.ndim() < 2 || !weight.size().matches(input.shape(1))))) {
    fail(ErrorKind::kValue,
         "prelu: the weight must hold one slope, or one for each place along the input's second "
         "axis; received {}, {}",
         describe(input), describe(weight));
  }
  Shape shape(is_shared ? 0 : input.ndim() - 1, 1);
  if (!is_shared) shape[0] = weight.size();
  return naming_errors("prelu", [&] {
    const Tensor result = kSlopes(input, weight.reshape(shape));
    // Under mixed precision the slopes stay float32.
    return is_half(input.dtype()) ? result.astype(input.dtype()) : result;
  });
}

Tensor glu(const Tensor& input, std::int64_t dim) {
  PLAIT_FUNCTION_IN(kFunctional, glu, "glu(input, dim=-1)",
                    "The first half along `dim`, times the sigmoid of the second.", input, dim);
  const TensorList halves = naming_errors("glu", [&] { return split(input, 2, dim); });
  return kGate(halves[0], halves[1]);
}

}  // namespace plait::nn::functional
