#pragma once

#include "plait/tensor.h"

/// Functions of how numbers are stored, by the rules of elementwise.h.
namespace plait {

/// A negative count throws. One beyond the width shifts everything out.
Tensor bitwise_left_shift(const Operand& x1, const Operand& x2);
/// It keeps the sign.
Tensor bitwise_right_shift(const Operand& x1, const Operand& x2);

/// True for negative numbers and for -0. NaN counts as positive, here and in `copysign`.
Tensor signbit(const Tensor& x);
/// The magnitude of `x1` with the sign of `x2`.
Tensor copysign(const Operand& x1, const Operand& x2);
/// The neighbour of `x1` in its floating dtype, on the side of `x2`. It has no gradient.
Tensor nextafter(const Operand& x1, const Operand& x2);

struct FloatLimits {
  /// The distance from 1 to the next number.
  double eps;
  double max;
  double smallest_normal;
};
/// Throws unless the dtype is a floating one.
FloatLimits finfo(DType dtype);

}  // namespace plait
