// Losses that compare each element of the input with the same element of the target.

#include "core/fail.h"
#include "operator/elementwise/elementwise.h"
#include "operator/elementwise/widened_float.h"
#include "operator/loss/loss_reduction.h"
#include "plait/extension/function.h"
#include "plait/nn/functional/loss.h"
#include "plait/ops/elementwise.h"
#include "tensor/copy.h"
#include "tensor/loss_term.h"
#include "tensor/tensor_impl.h"

namespace plait::nn::functional {
namespace {

using expr::Expr;
using X = const Expr&;

const Elementwise kSquaredError("mse_loss", Typing::kFloating,
                                [](X x, X target) { return (x - target) * (x - target); });

const Elementwise kAbsoluteError("l1_loss", Typing::kFloating,
                                 [](X x, X target) { return abs(x - target); });

/// `log(1 + exp(x))` is this plus `max(x, 0)`.
Expr softplus_tail(X x) { return log1p(exp(-abs(x))); }
Expr loss_if_negative(X x) { return maximum(x, 0) + softplus_tail(x); }
Expr loss_if_positive(X x) { return maximum(-x, 0) + softplus_tail(x); }

// The partials are written out because the automatic ones have a kink at 0, where the loss has
// none.
const Elementwise kBinaryCrossEntropy(
    "binary_cross_entropy_with_logits", Typing::kFloating,
    [](X x, X target, X pos_weight) {
      return (1 - target) * loss_if_negative(x) + pos_weight * target * loss_if_positive(x);
    },
    [](X x, X target, X pos_weight, X, X g) {
      return g * ((1 - target) * sigmoid(x) - pos_weight * target * sigmoid(-x));
    },
    [](X x, X, X pos_weight, X, X g) { return g * ((pos_weight - 1) * loss_if_positive(x) - x); },
    [](X x, X target, X, X, X g) { return g * target * loss_if_positive(x); });

const Elementwise kHuber("huber_term", Typing::kFloating, [](X x, X target, X delta, X scale) {
  const Expr slope = maximum(minimum(x - target, delta), -delta);
  return scale * slope * (x - target - 0.5 * slope);
});

constexpr double kLowestLog = -100;
Expr log_if_positive(X x) { return maximum(log(x), kLowestLog); }
Expr log_if_negative(X x) { return maximum(log1p(-x), kLowestLog); }

// The floor under the divisor lets a certain and wrong prediction recover.
const Elementwise kProbabilityTerm(
    "binary_cross_entropy_term", Typing::kFloating,
    [](X x, X target) { return (target - 1) * log_if_negative(x) - target * log_if_positive(x); },
    [](X x, X target, X, X g) { return g * (x - target) / maximum(x * (1 - x), 1e-12); },
    [](X x, X, X, X g) { return g * (log_if_negative(x) - log_if_positive(x)); });

const Elementwise kDivergence("kl_div_term", Typing::kFloating, [](X x, X target) {
  return target * select(target == 0, 0, log(select(target == 0, 1, target)) - x);
});

const Elementwise kLogDivergence("kl_div_log_term", Typing::kFloating, [](X x, X target) {
  return exp(target) * select(exp(target) == 0, 0, target - x);
});

void check_same_shape(const Tensor& input, const Tensor& target) {
  if (input.shape() != target.shape()) {
    fail(ErrorKind::kValue, "the input and the target must have one shape; received {}, {}",
         describe(input), describe(target));
  }
}

Tensor without_halves(const Tensor& x) { return is_half(x.dtype()) ? x.astype(float32) : x; }

/// For a term that is named after its loss, and that takes integers.
template <class... Extra>
Tensor losses_of(const Elementwise& op, const Tensor& input, const Tensor& target,
                 const Extra&... extra) {
  naming_errors(op.name, [&] { check_same_shape(input, target); });
  return op(without_halves(input), without_halves(target), extra...);
}

/// For a term that needs a floating input.
template <class... Settings>
Tensor compare(const Elementwise& term, const Tensor& input, const Tensor& target,
               Settings... settings) {
  check_same_shape(input, target);
  return term(widened_float(input), target, settings...);
}

void check_factor(std::string_view name, const Tensor& factor, const Tensor& input) {
  if (!factor.defined()) return;
  naming_errors(fmt::format("{}: {}", kBinaryCrossEntropy.name, name),
                [&] { check_assignable(factor.shape(), input.shape()); });
}

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, std::string_view reduction) {
  PLAIT_COMPOSITE_IN(kFunctional, mse_loss, "mse_loss(input, target, reduction='mean')",
                     "The squared difference of two tensors of one shape; neither is broadcast.");
  const LossReduction parsed = parse_loss_reduction(kSquaredError.name, reduction);
  return reduce_losses(losses_of(kSquaredError, input, target), parsed);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, std::string_view reduction) {
  PLAIT_COMPOSITE_IN(kFunctional, l1_loss, "l1_loss(input, target, reduction='mean')",
                     "The absolute difference of two tensors of one shape; neither is broadcast.");
  const LossReduction parsed = parse_loss_reduction(kAbsoluteError.name, reduction);
  return reduce_losses(losses_of(kAbsoluteError, input, target), parsed);
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const Tensor& weight, std::string_view reduction,
                                        const Tensor& pos_weight) {
  PLAIT_COMPOSITE_IN(
      kFunctional, binary_cross_entropy_with_logits,
      "binary_cross_entropy_with_logits(input, target, weight=None, reduction='mean', "
      "pos_weight=None)",
      "The loss of sigmoid(input) against probabilities of the same shape, without overflow. "
      "`weight` scales each element's loss and `pos_weight` its positive term.");
  const LossReduction parsed = parse_loss_reduction(kBinaryCrossEntropy.name, reduction);
  check_factor("weight", weight, input);
  check_factor("pos_weight", pos_weight, input);
  const Tensor losses = losses_of(kBinaryCrossEntropy, input, target,
                                  pos_weight.defined() ? Operand(pos_weight) : Operand(1));
  return reduce_losses(weight.defined() ? losses * weight : losses, parsed);
}

Tensor huber_loss(const Tensor& input, const Tensor& target, std::string_view reduction,
                  double delta) {
  PLAIT_FUNCTION_IN(kFunctional, huber_loss,
                    "huber_loss(input, target, reduction='mean', delta=1.0)",
                    "Half the squared difference within `delta` of 0, and its tangents beyond.",
                    input, target, reduction, delta);
  return reduced_losses("huber_loss", reduction, [&] {
    if (!(delta > 0)) fail(ErrorKind::kValue, "delta must be positive, but is {}", delta);
    return compare(kHuber, input, target, delta, 1.0);
  });
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, std::string_view reduction,
                      double beta) {
  PLAIT_FUNCTION_IN(
      kFunctional, smooth_l1_loss, "smooth_l1_loss(input, target, reduction='mean', beta=1.0)",
      "`huber_loss` over `beta`, which is its `delta`. With a `beta` of 0 it is `l1_loss`.", input,
      target, reduction, beta);
  return reduced_losses("smooth_l1_loss", reduction, [&] {
    if (!(beta >= 0)) fail(ErrorKind::kValue, "beta must not be negative, but is {}", beta);
    return beta == 0 ? l1_loss(input, target, "none")
                     : compare(kHuber, input, target, beta, 1 / beta);
  });
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const Tensor& weight,
                            std::string_view reduction) {
  PLAIT_FUNCTION_IN(kFunctional, binary_cross_entropy,
                    "binary_cross_entropy(input, target, weight=None, reduction='mean')",
                    "The loss of probabilities, of which one outside [0, 1] gives NaN. Logarithms "
                    "count as at least -100. `binary_cross_entropy_with_logits` is more precise.",
                    input, target, weight, reduction);
  return reduced_losses("binary_cross_entropy", reduction, [&] {
    Tensor losses = compare(kProbabilityTerm, input, target);
    if (!weight.defined()) return losses;
    naming_errors("weight", [&] { check_assignable(weight.shape(), input.shape()); });
    return losses * weight;
  });
}

Tensor kl_div(const Tensor& input, const Tensor& target, std::string_view reduction,
              bool log_target) {
  PLAIT_FUNCTION_IN(
      kFunctional, kl_div, "kl_div(input, target, reduction='mean', log_target=False)",
      "target * (log(target) - input). `input` holds log-probabilities, as does `target` with "
      "`log_target`. The reduction 'batchmean' divides the sum by the batch's size, and so gives "
      "the mean divergence; 'mean' divides by the number of elements.",
      input, target, reduction, log_target);
  const bool is_batch_mean = reduction == "batchmean";
  Tensor loss = reduced_losses("kl_div", is_batch_mean ? "sum" : reduction, [&] {
    return compare(log_target ? kLogDivergence : kDivergence, input, target);
  });
  if (!is_batch_mean || input.ndim() == 0) return loss;
  const Operand rows = input.shape(0).value_or(1);
  loss = divide(loss, rows);
  autograd::mark_built_in_loss(loss, &rows);
  return loss;
}

}  // namespace plait::nn::functional
