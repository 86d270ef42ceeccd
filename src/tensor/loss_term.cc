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
  return provenance(x).divided_batch() != nullptr && !provenance(x).is_one_sample;
}

void mark(const Tensor& result, const Operand* count, bool is_guessed = false) {
  (count != nullptr ? provenance(result).has_mean : provenance(result).has_total) = true;
  if (!result.impl().tracked) return;
  LossTerm term = {.count = {}, .is_guessed = is_guessed};
  if (count != nullptr && count->is_tensor()) {
    term.count = alias(count->tensor(), {{}, {}, count->tensor().impl().geometry.offset});
  } else if (count != nullptr) {
    term.count = full({}, count->scalar(), {.dtype = float64});
  }
  tape().mark_term(result, std::move(term));
}

/// True for a sum over this rank's samples that has not been divided by their number.
bool is_total(const Tensor& x) {
  return is_of_divided_batch(x) && provenance(x).has_total && x.size() == 1;
}

}  // namespace

void mark_built_in_loss(const Tensor& loss, const Operand* count) {
  if (!has_other_ranks() || loss.impl().symbol) return;
  if (provenance(loss).is_one_sample) return;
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
  if (!is_of_divided_batch(result)) return result;
  if (!divisor.is_tensor()) {
    const bool may_be_sum = result.ndim() == 1 || is_total(result);
    if (!may_be_sum || provenance(result).has_mean ||
        !is_local_count(*provenance(result).divided_batch(), divisor.scalar().as<double>()))
      return result;
  } else if (!is_total(divisor.tensor())) {
    return result;
  }
  if (result.ndim() == 0) mark(result, &divisor, /*is_guessed=*/!divisor.is_tensor());
  provenance(result).has_mean = true;
  provenance(result).has_total = false;
  return result;
}

Tensor after_multiplication(Tensor result, const Operand& a, const Operand& b) {
  const Operand& factor = a.is_tensor() ? b : a;
  if (factor.is_tensor() || !is_total(result)) return result;
  const double size = std::abs(factor.scalar().as<double>());
  return size > 0 && size <= 1 ? after_division(std::move(result), 1 / size) : result;
}

void after_selection(const Tensor& part, const Tensor& x, int axis) {
  const Batch* batch = provenance(x).divided_batch();
  if (batch != nullptr && axis == 0 && x.shape(0) == batch->samples)
    provenance(part).is_one_sample = true;
}

}  // namespace plait::autograd
