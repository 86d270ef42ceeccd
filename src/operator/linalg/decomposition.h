#pragma once

#include <cstdint>

#include "plait/extension/kernel.h"

/// The operators on LAPACK. Operands are float64, with the same batch axes, which are row-major,
/// before dense column-major matrices. Where the part of a matrix that is read holds NaN or an
/// infinity, its results are NaN.
namespace plait {

struct TriangleAttrs {
  bool upper = false;

  bool operator==(const TriangleAttrs&) const = default;
};

/// How many orthonormal vectors to give for an `(m, n)` matrix.
enum class Vectors : std::uint8_t {
  kNone,
  kReduced,   ///< `min(m, n)`
  kComplete,  ///< A whole basis.
};

struct VectorsAttrs {
  Vectors vectors;

  bool operator==(const VectorsAttrs&) const = default;
};

namespace cpu {

/// Inputs: square `A`, and `B`. Output: the `X` for which `A X = B`. It throws if `A` is singular.
void solve_kernel(const KernelCall& call);
/// The same for one triangle of `A`, except that a singular one gives NaN.
void solve_triangular_kernel(const KernelCall& call);
/// The lower factor, from the lower triangle. It throws unless that is positive definite.
void cholesky_kernel(const KernelCall& call);
/// Outputs: `Q` and `R`.
void qr_kernel(const KernelCall& call);
/// Outputs: `S`, and then `U` and `Vh` if there are to be vectors.
void svd_kernel(const KernelCall& call);
/// From the lower triangle. Outputs: the eigenvalues, and then the vectors if there are to be any.
void eigh_kernel(const KernelCall& call);
/// Outputs: the determinant, its sign, and the logarithm of its magnitude.
void determinant_kernel(const KernelCall& call);
/// The derivative of the determinant, which a singular matrix has too.
void cofactors_kernel(const KernelCall& call);

}  // namespace cpu
}  // namespace plait
