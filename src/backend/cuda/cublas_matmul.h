#pragma once

#include "plait/extension/buffer.h"

/// Matrix products on cuBLASLt, for the host side of kernels. Operands are (batch, rows, columns).
namespace plait::cuda {

inline constexpr std::int64_t kLongestCublasAxis = 0x7fffffff;

/// True if cuBLASLt can read or write the matrices where they lie: their rows or their columns are
/// contiguous and do not overlap, and the batch does not run backwards.
bool suits_cublas(const Buffer& matrices);

/// Queues `result = a @ b + bias`. Returns false if cuBLASLt has no algorithm for it, and then
/// `result` is unspecified.
///
/// The three are not empty, suit cuBLASLt and have no matrix axis over `kLongestCublasAxis`. The
/// factors share a floating dtype. The result has that too or, beside 16-bit factors, float32. The
/// bias may be absent. If not, it is a contiguous (columns) of the result's dtype, and the result
/// is row-major.
///
/// Sums are in float32, or float64 for that dtype, and in an order that the shapes, strides and
/// alignments fix. float32 factors keep all their digits unless `get_tf32()`.
[[nodiscard]] bool cublas_matmul(const Buffer& a, const Buffer& b, const Buffer& bias,
                                 const Buffer& result);

}  // namespace plait::cuda
