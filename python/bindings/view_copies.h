#pragma once

#include "bindings/binding.h"

/// PyTorch's `view`, `diagonal` and `unfold` never copy, so programs write through their results.
/// Here they may have to copy, and such a write would be lost. The interpreter's lock guards this.
namespace plait::python {

/// Returns `result`. If it is a copy of `source`, writes to it raise while `source` can be read.
Tensor as_view_of(const Tensor& source, Tensor result);

/// The same for `x[k]`, where the tensor `k` has no dimensions. Only assignments to its items
/// raise, since `x[k] += 1` adds to the copy and then stores it.
Tensor as_item_of(const Tensor& source, Tensor result);

/// Throws if `target` is part of such a copy.
void check_not_view_copy(const Tensor& target);
void check_items_assignable(const Tensor& target);

}  // namespace plait::python
