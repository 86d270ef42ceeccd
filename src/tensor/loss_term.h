#pragma once

#include "plait/tensor.h"

/// Results that combine this rank's samples into one number. They are marked on the tape, so that
/// a backward pass on several ranks can weight each as one process would. What no such term covers
/// counts as a mean over the batch. With one rank, none of this does anything.
namespace plait::autograd {

struct LossTerm {
  /// What it is the mean of, as a tensor with no axes. A sum has none.
  Tensor count;
  /// It is a sum divided by a number that equals one of this rank's counts. That may be by chance.
  bool is_guessed = false;
};

/// `loss` is a built-in loss: the mean of `count` things, or with no count their sum.
void mark_built_in_loss(const Tensor& loss, const Operand* count);

/// These mark a hand-written term, if that is what the result is, and return the result.
Tensor after_sum(Tensor result, const Tensor& x);
Tensor after_mean(Tensor result, const Tensor& x, bool includes_first_axis);
Tensor after_division(Tensor result, const Operand& divisor);
Tensor after_multiplication(Tensor result, const Operand& a, const Operand& b);

/// `part` is one position along `axis` of `x`. A loss of a single sample is no term of the batch.
void after_selection(const Tensor& part, const Tensor& x, int axis);

}  // namespace plait::autograd
