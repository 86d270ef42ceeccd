#pragma once

#include "plait/function_ref.h"
#include "plait/tensor.h"

namespace plait {

/// `target.assign(compute())`, with as few passes over memory as autograd allows. It returns
/// `target`, or else a result of another shape or dtype, which it has not assigned.
///
/// The first formula that gets `target`, comparisons aside, may write straight into it. `compute`
/// must therefore end with that formula, and must give `target` to nothing else that keeps it for a
/// gradient. No operand may be a symbol.
Tensor overwrite_by_formula(const Tensor& target, FunctionRef<Tensor()> compute);

}  // namespace plait
