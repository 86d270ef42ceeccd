#pragma once

#include <cstdint>

#include "plait/function_ref.h"
#include "plait/ops/manipulation.h"
#include "tensor/symbolic/phase.h"

namespace plait {

/// Running results of an associative operation along an axis, in doubling steps. `combine` takes
/// the results that lie `span` apart, the earlier first.
inline Tensor scan(
    const Tensor& x, int axis,
    FunctionRef<Tensor(const Tensor& earlier, const Tensor& later, std::int64_t span)> combine) {
  // The number of steps changes no shape.
  const std::int64_t length = sym::phase() == sym::Phase::kInferring ? 0 : x.shape(axis).value();
  if (length < 2) return x.copy();
  Tensor totals = x;
  for (std::int64_t span = 1; span < length; span *= 2) {
    const Tensor combined =
        combine(slice(totals, axis, {.stop = -span}), slice(totals, axis, {.start = span}), span);
    totals = concat({slice(totals, axis, {.stop = span}), combined}, axis);
  }
  return totals;
}

}  // namespace plait
