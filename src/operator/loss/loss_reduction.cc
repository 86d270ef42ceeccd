#include "operator/loss/loss_reduction.h"

#include "core/fail.h"
#include "tensor/loss_term.h"

namespace plait {

LossReduction parse_loss_reduction(std::string_view caller, std::string_view name) {
  if (name == "mean") return LossReduction::kMean;
  if (name == "sum") return LossReduction::kSum;
  if (name == "none") return LossReduction::kNone;
  fail(ErrorKind::kValue, "{}: reduction must be 'mean', 'sum' or 'none', not '{}'", caller, name);
}

Tensor reduce_losses(const Tensor& losses, LossReduction reduction) {
  if (reduction == LossReduction::kNone) return losses;
  const bool is_sum = reduction == LossReduction::kSum;
  Tensor loss = is_sum ? losses.sum() : losses.mean();
  const Operand count = losses.size().value_or(0);
  autograd::mark_built_in_loss(loss, is_sum ? nullptr : &count);
  return loss;
}

}  // namespace plait
