#pragma once

#include "plait/extension/buffer.h"
#include "plait/scalar.h"

namespace plait {

/// An argument of a formula: an array that broadcasts to the output or, if that is null, a number.
struct FormulaArgument {
  const Buffer* buffer = nullptr;
  Scalar scalar = {};
};

}  // namespace plait
