#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "plait/tensor.h"

/// Functions that build matrices, and functions of matrices. The results are copies.
namespace plait {

/// Matrices of zeros, with the last axis of `x` on the diagonal or the one `offset` above it.
Tensor diag_embed(const Tensor& x, std::int64_t offset = 0);
/// `diag_embed` of a vector, or `diagonal` of a matrix.
Tensor diag(const Tensor& x, std::int64_t k = 0);
/// The Kronecker product: a block of `x2` times each element of `x1`.
Tensor kron(const Tensor& x1, const Tensor& x2);
/// The windows of `size` elements that start every `step` along an axis. That axis counts the
/// windows, and a new last one runs within each.
Tensor sliding_windows(const Tensor& x, Dim size, std::int64_t step = 1, std::int64_t axis = -1);

namespace linalg {

/// The sum of `diagonal(x, offset)`. With a `dtype`, the elements are converted first.
Tensor trace(const Tensor& x, std::int64_t offset = 0, std::optional<DType> dtype = {});
/// The cross product along an axis of length 3. The other axes broadcast.
Tensor cross(const Tensor& x1, const Tensor& x2, std::int64_t axis = -1);
/// A negative power needs `inv`, and so the CPU.
Tensor matrix_power(const Tensor& x, std::int64_t n);

/// The rest follow the rules of decomposition.h, and run on the CPU only.
Tensor det(const Tensor& x);
/// The determinant's sign, and the logarithm of its magnitude, whose gradient needs `inv`.
std::pair<Tensor, Tensor> slogdet(const Tensor& x);
/// `solve` for one triangle of `x1`, or with `left` false the `x` for which `x x1` is `x2`. With
/// `unitriangular`, the diagonal counts as ones. A singular matrix gives NaN.
Tensor solve_triangular(const Tensor& x1, const Tensor& x2, bool upper, bool left = true,
                        bool unitriangular = false);

/// In these, singular values of up to `rtol` times the largest count as 0. The default is the
/// longer side times the precision of float64 for that dtype, and of float32 for the others.
Tensor matrix_rank(const Tensor& x, const std::optional<Operand>& rtol = {});
/// The Moore-Penrose inverse. Its gradient takes the rank as fixed.
Tensor pinv(const Tensor& x, const std::optional<Operand>& rtol = {});
/// The shortest `x` that brings `matmul(x1, x)` closest to `x2`.
Tensor lstsq(const Tensor& x1, const Tensor& x2, const std::optional<Operand>& rtol = {});

}  // namespace linalg
}  // namespace plait
