// Functions of matrices that are composed of other operators.

#include "plait/ops/matrices.h"

#include "core/fail.h"
#include "operator/elementwise/widened_float.h"
#include "plait/extension/function.h"
#include "plait/ops/creation.h"
#include "plait/ops/decomposition.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/indexing.h"
#include "plait/ops/linalg.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/rearranging.h"
#include "plait/ops/reduction.h"

namespace plait {

Tensor diag_embed(const Tensor& x, std::int64_t offset) {
  PLAIT_COMPOSITE_IN(kPlait, diag_embed, "diag_embed(x, offset=0)",
                     "Matrices of zeros, with the last axis of x on the diagonal, or on the one "
                     "`offset` above it.");
  return naming_errors("diag_embed", [&] {
    const int last = resolve_axis(-1, x.ndim());
    Shape widths(2 * x.shape().size(), 0);
    widths[2 * last + (offset > 0 ? 0 : 1)] = offset > 0 ? Dim(offset) : 0 - Dim(offset);
    const Tensor row = expand_dims(offset == 0 ? x : pad(x, widths), -2);
    return where(eye(row.shape(-1), {}, offset, {bool_, x.device()}), row, false);
  });
}

Tensor diag(const Tensor& x, std::int64_t k) {
  PLAIT_COMPOSITE_IN(
      kPlait, diag, "diag(x, k=0)",
      "The matrix with a vector on its `k`th diagonal, or that diagonal of a matrix.");
  if (x.ndim() != 1 && x.ndim() != 2) {
    fail(ErrorKind::kValue, "diag: needs a vector or a matrix; received {}", describe(x));
  }
  return x.ndim() == 1 ? diag_embed(x, k) : diagonal(x, k);
}

Tensor kron(const Tensor& x1, const Tensor& x2) {
  PLAIT_COMPOSITE_IN(kPlait, kron, "kron(x1, x2)",
                     "The Kronecker product: a block of x2 times each element of x1.");
  return naming_errors("kron", [&] {
    Shape blocks;
    Shape within;
    Shape shape;
    for (int back = std::max(x1.ndim(), x2.ndim()); back > 0; --back) {
      const Dim outer = back <= x1.ndim() ? x1.shape(-back) : 1;
      const Dim inner = back <= x2.ndim() ? x2.shape(-back) : 1;
      for (const Dim length : {outer, Dim(1)}) blocks.push_back(length);
      for (const Dim length : {Dim(1), inner}) within.push_back(length);
      shape.push_back(outer * inner);
    }
    return (x1.reshape(blocks) * x2.reshape(within)).reshape(shape);
  });
}

namespace linalg {

Tensor trace(const Tensor& x, std::int64_t offset, std::optional<DType> dtype) {
  PLAIT_COMPOSITE_IN(kLinalg, trace, "linalg.trace(x, *, offset=0, dtype=None)",
                     "The sum of each matrix's diagonal, or of the one `offset` above it.");
  const Tensor elements = naming_errors("trace", [&] { return diagonal(x, offset); });
  return dtype ? sum(elements.astype(*dtype), -1).astype(*dtype) : sum(elements, -1);
}

Tensor cross(const Tensor& x1, const Tensor& x2, std::int64_t axis) {
  PLAIT_FUNCTION_IN(kLinalg, cross, "linalg.cross(x1, x2, *, axis=-1)",
                    "The cross product along an axis of length 3. The other axes broadcast.", x1,
                    x2, axis);
  return naming_errors("linalg.cross", [&] {
    const int ndim = std::max(x1.ndim(), x2.ndim());
    const int back = resolve_axis(axis, ndim) - ndim;
    if (!x1.shape(back).matches(3) || !x2.shape(back).matches(3)) {
      fail(ErrorKind::kValue, "axis {} must have length 3; received {}, {}", axis, describe(x1),
           describe(x2));
    }
    const DType dtype = promote_types(x1.dtype(), x2.dtype());
    const Tensor a = is_floating(dtype) ? widened(x1) : x1;
    const auto next = [&](const Tensor& x) { return roll(x, {-1}, Ints{back}); };
    return next(a * next(x2) - next(a) * x2).astype(dtype);
  });
}

Tensor matrix_power(const Tensor& x, std::int64_t n) {
  PLAIT_FUNCTION_IN(kLinalg, matrix_power, "linalg.matrix_power(x, n)",
                    "Each matrix times itself, n times. A negative n needs `inv`, and so the CPU.",
                    x, n);
  return naming_errors("linalg.matrix_power", [&] {
    if (x.ndim() < 2 || !x.shape(-2).matches(x.shape(-1))) {
      fail(ErrorKind::kValue, "needs square matrices; received {}", describe(x));
    }
    if (n == 0)
      return broadcast_to(eye(x.shape(-1), {}, 0, {x.dtype(), x.device()}), x.shape()).copy();
    Tensor square = n < 0 ? inv(x) : x;
    Tensor power;
    for (std::int64_t rest = n; rest != 0; rest /= 2) {
      if (rest != n) square = matmul(square, square);
      if (rest % 2 != 0) power = power.defined() ? matmul(power, square) : square;
    }
    return n == 1 ? x.copy() : power;
  });
}

}  // namespace linalg
}  // namespace plait
