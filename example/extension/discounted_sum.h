#pragma once

#include <plait/tensor.h>

namespace example {

/// Along the last axis, `y[i] = x[i] + decay * y[i - 1]`. With `reverse` the sum runs from the end,
/// which turns rewards into discounted returns.
plait::Tensor discounted_sum(const plait::Tensor& x, double decay, bool reverse = false);

}  // namespace example
