#include "tensor/loss_term.h"

#include <algorithm>
#include <cmath>

#include "plait/ops/creation.h"
#include "tensor/collective.h"
#include "tensor/tape.h"
#include "tensor/tensor_impl.h"

namespace plait::autograd {
namespace {

Provenance& provenance(const Tensor& x) { return x.impl().provenance; }

bool is_of_divided_batch(const Tensor& x) {
  return provenance(x).divided_batch() != nullptr && !provenance(x).is_part;
}

Tensor as_count(const Operand& count) {
  if (!count.is_tensor()) return full({}, count.scalar(), {.dtype = float64});
  return alias(count.tensor(), {{}, {}, count.tensor().impl().geometry.offset});
}

void mark(const Tensor& result, const Operand* count) {
  (count != nullptr ? provenance(result).has_mean : provenance(result).has_total) = true;
  if (!result.impl().tracked) return;
  tape().mark_term(result, count != nullptr ? LossTerm{LossTerm::Kind::kMean, as_count(*count)}
                                            : LossTerm{LossTerm::Kind::kSum});
}

/// True for one number that a sum over this rank's samples has gone into.
bool is_total(const Tensor& x) {
  return is_of_divided_batch(x) && provenance(x).has_total && x.size() == 1;
}

}  // namespace

void mark_built_in_loss(const Tensor& loss, const Operand* count) {
  if (!has_other_ranks() || loss.impl().symbol) return;
  if (provenance(loss).is_part) return;
  // A sum of something that no batch went into, such as the weights, is alike on all ranks.
  if (count != nullptr || is_of_divided_batch(loss)) mark(loss, count);
}

Tensor after_sum(Tensor result, const Tensor& x) {
  if (is_of_divided_batch(x) && result.ndim() == 0 && !provenance(x).has_mean &&
      !provenance(x).has_total) {
    mark(result, nullptr);
  }
  return result;
}

Tensor after_mean(Tensor result, const Tensor& x, bool includes_first_axis) {
  if (!is_of_divided_batch(x) || !includes_first_axis) return result;
  if (provenance(x).has_mean || provenance(x).has_total) return result;
  const Operand count = x.size().value() / std::max<std::int64_t>(result.size().value(), 1);
  const auto is_samples = [&](const auto& batch) { return x.shape(0) == batch->samples; };
  if (result.ndim() == 0 || std::ranges::any_of(*provenance(x).batches, is_samples))
    mark(result, &count);
  provenance(result).has_mean = true;
  return result;
}

Tensor after_division(Tensor result, const Operand& divisor) {
  using Divisor = LossTerm::Divisor;
  if (!is_of_divided_batch(result) || (divisor.is_tensor() && divisor.tensor().size() != 1))
    return result;
  const bool is_by_total = divisor.is_tensor() && is_total(divisor.tensor());
  const Likeness likeness =
      is_by_total ? Likeness::kTotal
      : divisor.is_tensor()
          ? Likeness::kNone
          : likeness_to_local_counts(result, std::abs(divisor.scalar().as<double>()));
  if (result.ndim() > 0 || !is_total(result)) {
    // Samples' losses that are divided first, and then summed, make a mean.
    if (likeness >= Likeness::kLength) provenance(result).has_mean = true;
    return result;
  }
  const bool may_be_length =
      divisor.is_tensor() ? !divisor.tensor().requires_grad() : likeness != Likeness::kNone;
  Divisor guess = is_by_total ? Divisor::kCount : Divisor::kConstant;
  if (!is_by_total && may_be_length && !provenance(result).has_mean)
    guess = likeness == Likeness::kTotal ? Divisor::kCount : Divisor::kCountIfSharesAreEven;
  if (guess != Divisor::kConstant) provenance(result).has_mean = true;
  if (!result.impl().tracked) return result;
  std::int64_t samples = 0;
  for (const auto& batch : *provenance(result).batches) samples += batch->samples;
  tape().mark_term(result, {LossTerm::Kind::kDivision, as_count(divisor), guess, samples});
  return result;
}

Tensor after_multiplication(Tensor result, const Operand& a, const Operand& b) {
  const Operand& factor = a.is_tensor() ? b : a;
  if (factor.is_tensor() || !is_of_divided_batch(result)) return result;
  const auto value = factor.scalar().as<double>();
  return value != 0 ? after_division(std::move(result), 1 / value) : result;
}

void after_selection(const Tensor& part, const Tensor& x, int axis) {
  const Batch* batch = provenance(x).divided_batch();
  if (batch != nullptr && axis == 0 && x.shape(0) == batch->samples &&
      (part.ndim() < x.ndim() || part.shape(0) != batch->samples))
    provenance(part).is_part = true;
}

}  // namespace plait::autograd
