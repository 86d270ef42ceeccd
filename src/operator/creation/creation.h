#pragma once

#include "plait/extension/kernel.h"
#include "plait/extension/layout.h"
#include "plait/extension/operator.h"
#include "plait/ops/creation.h"

namespace plait {

struct FullAttrs {
  Shape shape;
  DType dtype;
  Device device;
  AxisOrder order;
  Scalar value;

  bool operator==(const FullAttrs&) const = default;
};

/// The int64 values from 0 to `count - 1`.
struct IotaAttrs {
  Dim count;
  Device device;

  bool operator==(const IotaAttrs&) const = default;
};

/// Applies the part of `options` that is left once a tensor has its values.
Tensor finish_creation(const Tensor& values, const TensorOptions& options);

extern const Operator kFull;

namespace cpu {
void full_kernel(const KernelCall& call);
void iota_kernel(const KernelCall& call);
}  // namespace cpu

}  // namespace plait
