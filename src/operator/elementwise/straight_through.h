#pragma once

#include "plait/tensor.h"

namespace plait {

/// The elements of `value`, whose gradient goes to `carrier` instead. Both are floating.
Tensor straight_through(const Tensor& value, const Tensor& carrier);

}  // namespace plait
