#pragma once

#include "backend/cpu/micro_kernel.h"
#include "backend/cpu/packed_gemm.h"

/// The single-threaded parts of `packed_gemm`.
namespace plait::cpu::gemm_tiles {

/// A right factor as panels of columns. Row `k` of panel `s` is at `data + s * panel_stride + k *
/// row_step`, and can be read up to a whole panel.
struct Panels {
  const float* data;
  std::int64_t panel_stride;
  std::int64_t row_step;
};

/// The floats that `pack_right` and `pack_left` write.
constexpr std::int64_t right_floats(std::int64_t depth, std::int64_t columns) {
  return depth * ((columns + kPanelWidth - 1) / kPanelWidth * kPanelWidth);
}
/// The tiles are spaced out, or writing to each in turn would use only two cache sets.
constexpr std::int64_t left_floats(std::int64_t rows, std::int64_t depth) {
  return (rows + kTileRows - 1) / kTileRows * kTileRows * (depth + 4);
}

/// `packed` is aligned for vectors.
Panels pack_right(const Matrix<const float>& b, float* packed);

/// Computes `product`, with `panels` in place of its `b`. If `packed_left` is not null, `a` is
/// first copied there.
void multiply(const PackedProduct& product, const Panels& panels, float* packed_left);

}  // namespace plait::cpu::gemm_tiles
