#pragma once

#include <cstdint>
#include <vector>

#include "plait/extension/kernel.h"
#include "plait/tensor.h"

namespace plait {

/// A sparse matrix: each place of the result is a weighted sum of a few places of the source.
struct Taps {
  std::int64_t source_length = 0;
  /// Place `i` of the result has the taps from `starts[i]` up to, but without, `starts[i + 1]`.
  std::vector<std::int64_t> starts = {0};
  /// For each tap. The places are below `source_length`.
  std::vector<std::int64_t> places = {};
  std::vector<double> shares = {};

  [[nodiscard]] std::int64_t result_length() const { return std::ssize(starts) - 1; }
  [[nodiscard]] Taps transposed() const;

  bool operator==(const Taps&) const = default;
};

/// Applies `taps` along one axis of a floating tensor. The result is row-major.
Tensor blend(const Tensor& x, int axis, Taps taps);

/// The operands as `(outer, source or result, inner)`.
struct BlendExtents {
  std::int64_t outer;
  std::int64_t source;
  std::int64_t result;
  std::int64_t inner;
};
BlendExtents blend_extents(const KernelCall& call);

namespace cpu {
/// The row-major inputs are `x`; `starts` and then `places`, in one int64 vector; and `shares`, in
/// the dtype in which `x` is computed. A place with no taps gets 0.
void blend_kernel(const KernelCall& call);
}  // namespace cpu

}  // namespace plait
