#pragma once

#include "plait/extension/operator.h"

namespace plait {

/// True in a scope that turns autocast on, and in one that turns it off.
bool is_in_autocast_scope();

/// The dtype that this thread's mode gives an input under `rule`, and `x` converted to it.
DType autocast(DType dtype, Autocast rule);
Tensor autocast(const Tensor& x, Autocast rule);

}  // namespace plait
