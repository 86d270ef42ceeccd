// Losses that compare each element of the input with the same element of the target.

#include "core/fail.h"
#include "operator/elementwise/elementwise.h"
#include "operator/loss/loss_reduction.h"
#include "plait/extension/function.h"
#include "plait/nn/functional/loss.h"
#include "plait/ops/elementwise.h"
#include "tensor/copy.h"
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

Tensor without_halves(const Tensor& x) { return is_half(x.dtype()) ? x.astype(float32) : x; }

template <class... Extra>
Tensor losses_of(const Elementwise& op, const Tensor& input, const Tensor& target,
                 const Extra&... extra) {
  if (input.shape() != target.shape()) {
    fail(ErrorKind::kValue, "{}: the input and the target must have one shape; received {}, {}",
         op.name, describe(input), describe(target));
  }
  return op(without_halves(input), without_halves(target), extra...);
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

}  // namespace plait::nn::functional
