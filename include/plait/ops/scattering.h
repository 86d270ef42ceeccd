#pragma once

#include <cstdint>
#include <string_view>

#include "plait/tensor.h"

/// Functions that combine values into a copy of `x`, by the rules of indexing.h.
namespace plait {

/// Adds `values` to the slices that `take(x, indices, axis)` would read.
Tensor index_add(const Tensor& x, const Tensor& indices, const Operand& values,
                 std::int64_t axis = 0);
/// As `scatter`, but a place gets the "sum", "prod", "mean", "max" or "min" of all its values, and
/// of its own if `include_self`. Tied extremes share the gradient, and a mean of integers rounds
/// down. "amax" and "amin" are the same as "max" and "min".
Tensor scatter_reduce(const Tensor& x, const Tensor& indices, const Operand& values,
                      std::string_view reduce, std::int64_t axis = -1, bool include_self = true);

}  // namespace plait
