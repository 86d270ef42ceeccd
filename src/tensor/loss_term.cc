#include "tensor/loss_term.h"

#include <algorithm>
#include <cmath>

#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "tensor/collective.h"
#include "tensor/known_counts.h"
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

std::shared_ptr<const Count> count_of(const Operand& count) {
  return std::make_shared<Count>(count.is_tensor() ? Count{.tensor = as_count(count)}
                                                   : Count{.number = count.scalar().as<double>()});
}

/// `result` is the mean of `count` things, or with no count their sum.
void mark(const Tensor& result, const Operand* count) {
  Provenance& own = provenance(result);
  own.has_mean = count != nullptr;
  own.has_total = count == nullptr;
  own.is_spread = false;
  own.count = count != nullptr && !count->is_tensor() ? count_of(*count) : nullptr;
  note_term_made(result);
  if (!result.impl().tracked) return;
  tape().mark_term(result, count != nullptr ? LossTerm{LossTerm::Kind::kMean, as_count(*count)}
                                            : LossTerm{LossTerm::Kind::kSum});
}

/// True for one number that a sum over this rank's samples has gone into.
bool is_total(const Tensor& x) {
  return is_of_divided_batch(x) && provenance(x).has_total && x.size() == 1;
}

/// True for one number that the samples have gone into in another way, as in a loop over them.
bool is_unmarked_total(const Tensor& x) {
  return provenance(x).divided_batch() != nullptr && !provenance(x).is_reduced() && x.ndim() == 0;
}

/// True for sums over this rank's samples, such as one for each class.
bool are_totals(const Operand& x) {
  if (!x.is_tensor() || !is_of_divided_batch(x.tensor())) return false;
  const Provenance& own = provenance(x.tensor());
  return own.has_total && !own.has_mean && !own.is_spread && !own.has_job_total;
}

/// True if `result`, a reduction of `x`, no longer has a value for each sample.
bool combines_samples(const Tensor& result, const Tensor& x, bool includes_first_axis) {
  if (!is_of_divided_batch(x) || !includes_first_axis) return false;
  if (provenance(x).is_reduced() && !provenance(x).is_spread) return false;
  const auto is_samples = [&](const auto& batch) { return x.shape(0) == batch->samples; };
  return result.ndim() == 0 || std::ranges::any_of(*provenance(x).batches, is_samples);
}

std::int64_t samples_of(const Tensor& x) {
  std::int64_t samples = 0;
  for (const auto& batch : *provenance(x).batches) samples += batch->samples;
  return samples;
}

/// Notes in `result` what it means that it was multiplied or divided by `number`.
void note_job_numbers(const Tensor& result, double number) {
  const auto ranks = static_cast<double>(ranks_in_job());
  const bool is_mean_total = is_job_total(result, number * ranks) &&
                             likeness_to_own_counts(result, number) == Likeness::kNone;
  Provenance& own = provenance(result);
  own.has_job_total = own.has_job_total || is_mean_total || is_job_total(result, number);
  own.has_job_size = own.has_job_size || is_mean_total || number == ranks;
}

LossTerm::Number guess_for(Likeness likeness) {
  switch (likeness) {
    case Likeness::kNone:
      return LossTerm::Number::kConstant;
    case Likeness::kBatchSize:
      return LossTerm::Number::kUndecidable;
    case Likeness::kTotal:
      return LossTerm::Number::kCount;
    default:
      return LossTerm::Number::kCountIfSharesAreEven;
  }
}

void mark_scaling(const Tensor& result, LossTerm::Kind kind, const Operand& number,
                  LossTerm::Number guess) {
  note_term_made(result);
  if (!result.impl().tracked) return;
  tape().mark_term(result,
                   {kind, as_count(number), guess, samples_of(result), engine::host_line()});
}

void divide_by_tensor(const Tensor& result, const Operand& dividend, const Tensor& divisor) {
  using Number = LossTerm::Number;
  Provenance& own = provenance(result);
  const Provenance& below = provenance(divisor);
  if (own.is_spread || !own.is_reduced()) {
    if (is_total(divisor) && !divisor.requires_grad()) own.count = count_of(divisor);
  } else if (is_total(divisor) && dividend.is_tensor() && is_unmarked_total(dividend.tensor())) {
    const Operand count = divisor;
    mark(result, &count);
  } else if (is_total(divisor) && !dividend.is_tensor() && !divisor.requires_grad()) {
    // What this multiplies is divided by the count.
    own.has_mean = true;
    own.count = count_of(divisor);
  } else if (is_total(result)) {
    const bool may_be_length = !divisor.requires_grad() && !own.has_mean && !below.has_job_total;
    const Number guess = is_total(divisor) ? Number::kCount
                         : may_be_length   ? Number::kCountIfSharesAreEven
                                           : Number::kConstant;
    own.has_mean = own.has_mean || guess != Number::kConstant;
    mark_scaling(result, LossTerm::Kind::kDivision, divisor, guess);
  } else if (below.has_mean && below.count && !divisor.requires_grad()) {
    // A ratio of means is a ratio of sums.
    const Tensor total = multiply(divisor, below.count->operand());
    const Operand count = total;
    mark(result, &count);
  }
}

void divide_by_number(const Tensor& result, double divisor) {
  Provenance& own = provenance(result);
  const Likeness likeness = likeness_to_own_counts(result, divisor);
  if (own.has_total && !own.is_spread) {
    // Multiplying a mean by its count explains why the length was read.
    const bool is_constant = own.has_mean || (own.count && likeness == Likeness::kBatchSize);
    const auto guess = is_constant ? LossTerm::Number::kConstant : guess_for(likeness);
    own.has_mean = own.has_mean || guess != LossTerm::Number::kConstant;
    mark_scaling(result, LossTerm::Kind::kDivision, divisor, guess);
  } else if (likeness >= Likeness::kLength && (own.is_spread || !own.has_mean)) {
    // Samples' losses that are divided first, and then summed, make a mean.
    own.has_mean = own.is_spread = true;
    own.count = count_of(divisor);
  }
}

/// A mean times its own count is a sum again. Every rank marks the product, as it may be unable to
/// tell by itself: a term's weight can equal one rank's count by chance.
void multiply_mean(const Tensor& result, double factor) {
  const Likeness likeness = likeness_to_own_counts(result, factor, Reader::kNearby);
  const bool is_count = provenance(result).has_mean && likeness >= Likeness::kLength;
  mark_scaling(result, LossTerm::Kind::kMultiplication, factor,
               is_count ? guess_for(likeness) : LossTerm::Number::kConstant);
  // Whatever the verdict, a division by a count may follow.
  provenance(result).has_total = true;
  if (!is_count) return;
  provenance(result).has_mean = false;
  provenance(result).count = count_of(factor);
}

/// Treats a factor such as `1 / mask.sum()` as a division by that total.
void multiply_by_tensor(const Tensor& result, const Tensor& scaled, const Tensor& factor) {
  const std::shared_ptr<const Count>& count = provenance(factor).count;
  if (!is_total(factor) || factor.requires_grad() || !count || !count->tensor.defined()) return;
  if (provenance(result).is_spread) {
    provenance(result).count = count;
  } else if (is_total(scaled)) {
    mark_scaling(result, LossTerm::Kind::kDivision, count->tensor, LossTerm::Number::kCount);
  }
}

}  // namespace

void mark_built_in_loss(const Tensor& loss, const Operand* count) {
  if (!has_other_ranks() || loss.impl().symbol) return;
  if (provenance(loss).is_part) return;
  // A sum of something that no batch went into, such as the weights, is alike on all ranks.
  if (count != nullptr || is_of_divided_batch(loss)) mark(loss, count);
}

Tensor after_sum(Tensor result, const Tensor& x, bool includes_first_axis) {
  if (!combines_samples(result, x, includes_first_axis)) return result;
  note_summed(x);
  // Samples that a statistic of their batch has gone into count as a mean.
  const Provenance& summed = provenance(x);
  const Operand count = summed.count ? summed.count->operand() : Operand(samples_of(x));
  mark(result, summed.is_spread ? &count : nullptr);
  return result;
}

Tensor after_contraction(Tensor result, std::span<const Tensor> factors) {
  if (result.ndim() > 0) return result;
  const Tensor* summed = nullptr;
  for (const Tensor& x : factors) {
    if (x.ndim() == 0 || !combines_samples(result, x, true)) continue;
    if (summed == nullptr || provenance(x).is_spread) summed = &x;
  }
  return summed != nullptr ? after_sum(std::move(result), *summed, true) : result;
}

Tensor after_mean(Tensor result, const Tensor& x, bool includes_first_axis) {
  if (combines_samples(result, x, includes_first_axis)) {
    const Operand count = x.size().value() / std::max<std::int64_t>(result.size().value(), 1);
    mark(result, &count);
  } else if (is_of_divided_batch(x) && includes_first_axis && !provenance(x).is_reduced()) {
    provenance(result).has_mean = true;
  }
  return result;
}

Tensor after_division(Tensor result, const Operand& dividend, const Operand& divisor) {
  if (!is_of_divided_batch(result)) return result;
  for (const Operand* x : {&dividend, &divisor}) {
    if (!x->is_tensor()) note_job_numbers(result, std::abs(x->scalar().as<double>()));
  }
  if (!divisor.is_tensor()) {
    divide_by_number(result, std::abs(divisor.scalar().as<double>()));
  } else if (divisor.tensor().size() == 1) {
    divide_by_tensor(result, dividend, divisor.tensor());
  } else if (are_totals(dividend) && are_totals(divisor)) {
    // A term has one count, so these ratios can only be averaged by the ranks' samples.
    const Operand count = samples_of(result);
    mark(result, &count);
  }
  return result;
}

Tensor after_multiplication(Tensor result, const Operand& a, const Operand& b) {
  const Operand& factor = a.is_tensor() ? b : a;
  if (!is_of_divided_batch(result)) return result;
  if (factor.is_tensor()) {
    multiply_by_tensor(result, a.tensor(), b.tensor());
    multiply_by_tensor(result, b.tensor(), a.tensor());
    return result;
  }
  const double value = std::abs(factor.scalar().as<double>());
  note_job_numbers(result, value >= 1 ? value : 1 / value);
  const Provenance& own = provenance(result);
  // The ranks may disagree on `has_mean`, and must still mark terms of one kind.
  const bool is_whole = value == 1 ? own.has_mean : value == std::round(value) && own.is_reduced();
  is_whole && !own.is_spread && result.size() == 1 ? multiply_mean(result, value)
                                                   : divide_by_number(result, 1 / value);
  return result;
}

void after_selection(const Tensor& part, const Tensor& x, int axis) {
  const Batch* batch = provenance(x).divided_batch();
  if (batch == nullptr || axis != 0) return;
  // A time-major view can have as many steps as samples.
  const bool is_time_major =
      x.ndim() > 1 && x.shape(1) == x.shape(0) && x.strides()[0] < x.strides()[1];
  if (!is_time_major && x.shape(0) == batch->samples &&
      (part.ndim() < x.ndim() || part.shape(0) != batch->samples))
    provenance(part).is_part = true;
}

}  // namespace plait::autograd
