#pragma once

#include "operator/normalization/parameter_args.cuh"
#include "plait/extension/buffer.h"

namespace plait::cuda {

inline Parameter parameter_of(const Buffer& operand) {
  return {.address = operand.address, .is_wide = itemsize(operand.dtype) > 2};
}

}  // namespace plait::cuda
