#pragma once

#include "plait/tensor.h"

/// Results that combine this rank's samples into one number. They are marked on the tape, so that
/// a backward pass on several ranks can weight each as one process would. What no such term covers
/// counts as a mean over the batch. With one rank, none of this does anything.
namespace plait::autograd {

struct LossTerm {
  enum class Kind : std::uint8_t {
    kSum,
    kMean,
    /// A sum is divided by a number, which may be this rank's own count. If so, one process would
    /// have divided by the ranks' total. It encloses no term: the sums under it still count.
    kDivision,
  };
  /// For a division: what to take it for if all ranks divide by the same. If they differ, each has
  /// its own count.
  enum class Divisor : std::uint8_t { kConstant, kCountIfSharesAreEven, kCount };

  Kind kind;
  /// What it is the mean of or is divided by, as a tensor with no axes.
  Tensor count = {};
  Divisor divisor = Divisor::kConstant;
  /// For a division: this rank's samples in the batches behind it.
  std::int64_t samples = 0;
};

/// `loss` is a built-in loss: the mean of `count` things, or with no count their sum.
void mark_built_in_loss(const Tensor& loss, const Operand* count);

/// These mark a hand-written term, if that is what the result is, and return the result.
Tensor after_sum(Tensor result, const Tensor& x);
Tensor after_mean(Tensor result, const Tensor& x, bool includes_first_axis);
Tensor after_division(Tensor result, const Operand& divisor);
Tensor after_multiplication(Tensor result, const Operand& a, const Operand& b);

/// `part` is some positions along `axis` of `x`. A loss of some samples is no term of the batch.
void after_selection(const Tensor& part, const Tensor& x, int axis);

}  // namespace plait::autograd
