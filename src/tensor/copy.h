#pragma once

#include "plait/extension/kernel.h"
#include "plait/extension/layout.h"
#include "plait/extension/operator.h"
#include "plait/tensor.h"

/// The operators that only move elements: copying, converting, assigning and changing device.
namespace plait {

/// A copy of `x` in `dtype`, dense in `order`.
Tensor copy_as(const Tensor& x, DType dtype, const AxisOrder& order);

/// Throws unless `value` broadcasts to `target`.
void check_assignable(const Shape& value, const Shape& target);

struct TransferAttrs {
  Device source;
  Device target;

  bool operator==(const TransferAttrs&) const = default;
};

struct FillAttrs {
  Scalar value;

  bool operator==(const FillAttrs&) const = default;
};

extern const Operator kCopy;
/// Its input and output have one layout.
extern const Operator kTransfer;

}  // namespace plait
