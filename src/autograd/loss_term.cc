#include "autograd/loss_term.h"

#include <cmath>

#include "autograd/node.h"
#include "plait/ops/creation.h"
#include "tensor/collective.h"

namespace plait::autograd {
namespace {

Provenance& provenance(const Tensor& x) { return x.impl().provenance; }

bool is_of_divided_batch(const Tensor& x) {
  return provenance(x).divided_batch() != nullptr && !provenance(x).is_one_sample;
}

void mark(const Tensor& result, const Operand* count) {
  (count != nullptr ? provenance(result).has_mean : provenance(result).has_total) = true;
  if (!result.impl().tracked) return;
  auto& term = result.impl().history->term = std::make_unique<LossTerm>();
  if (count == nullptr) return;
  term->count = count->is_tensor()
                    ? alias(count->tensor(), {{}, {}, count->tensor().impl().geometry.offset})
                    : full({}, count->scalar(), {.dtype = float64});
}

/// True for a sum over this rank's samples that has not been divided by their number.
bool is_total(const Tensor& x) {
  return x.size() == 1 && is_of_divided_batch(x) && provenance(x).has_total;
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
  if (result.ndim() == 0 && !provenance(x).has_mean && !provenance(x).has_total) {
    const Operand count = x.size().value();
    mark(result, &count);
  }
  if (!provenance(x).has_total) provenance(result).has_mean = true;
  return result;
}

Tensor after_division(Tensor result, const Operand& divisor) {
  if (!is_of_divided_batch(result)) return result;
  const bool divides_by_count =
      divisor.is_tensor()
          ? is_total(divisor.tensor())
          : result.ndim() <= 1 &&
                is_local_count(*provenance(result).divided_batch(), divisor.scalar().as<double>());
  if (!divides_by_count) return result;
  if (result.ndim() == 0) mark(result, &divisor);
  provenance(result).has_mean = true;
  provenance(result).has_total = false;
  return result;
}

Tensor after_multiplication(Tensor result, const Operand& a, const Operand& b) {
  const Operand& factor = a.is_tensor() ? b : a;
  if (factor.is_tensor() || !is_total(result)) return result;
  const double size = std::abs(factor.scalar().as<double>());
  return size > 0 && size < 1 ? after_division(std::move(result), 1 / size) : result;
}

void after_selection(const Tensor& part, const Tensor& x, int axis) {
  const Batch* batch = provenance(x).divided_batch();
  if (batch != nullptr && axis == 0 && x.shape(0) == batch->samples)
    provenance(part).is_one_sample = true;
}

}  // namespace plait::autograd
