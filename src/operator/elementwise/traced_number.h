#pragma once

#include "tensor/tensor_impl.h"
#include "tensor/tracer.h"

namespace plait {

/// True for the tensor that stands for a float argument of a static trace. It promotes as a number.
inline bool is_traced_number(const Tensor& x) {
  return x.impl().dtype == float64 && static_tracer() != nullptr && static_tracer()->is_number(x);
}

}  // namespace plait
