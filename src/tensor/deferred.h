#pragma once

#include "tensor/tensor_impl.h"

namespace plait {

/// Zeros that take no memory until an operator first uses them. They are real even while tracing.
Tensor deferred_zeros(const Shape& shape, DType dtype, Device device, const AxisOrder& order = {});

/// Gives deferred zeros their memory. Throws for a storage that has no data.
void provide_memory(const std::shared_ptr<Storage>& storage);

inline void require_memory(const std::shared_ptr<Storage>& storage) {
  if (storage->backing != Backing::kMemory) provide_memory(storage);
}

}  // namespace plait
