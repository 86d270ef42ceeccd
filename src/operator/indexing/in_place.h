#pragma once

#include <vector>

#include "plait/ops/indexing.h"
#include "plait/tensor.h"

/// Writes to a few elements that leave the rest of `x` untouched. Autograd follows them, but no
/// operand may be a symbol.
namespace plait {

/// `scatter`, or `scatter_add` if it `adds`.
void scatter_in_place(const Tensor& x, const Tensor& indices, const Operand& values,
                      std::int64_t axis, bool adds);

void index_add_in_place(const Tensor& x, const Tensor& indices, const Operand& values,
                        std::int64_t axis);

/// As `index_assign`, but an element has all its values added to it.
void index_accumulate(const Tensor& x, const std::vector<Index>& indices, const Tensor& values);

}  // namespace plait
