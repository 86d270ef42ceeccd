#pragma once

#include <array>
#include <cstdint>

/// The innermost loop of Plait's own float32 matmuls and convolutions, for every vector width.
///
/// It multiplies a few rows, read through pointers wherever they lie, by *panels*: runs of
/// `kPanelWidth` columns of the other factor. The sums stay in registers, which hold one panel's
/// with AVX2 and four panels' with AVX-512.
namespace plait::cpu {

inline constexpr std::int64_t kTileRows = 6;
inline constexpr std::int64_t kPanelWidth = 16;

/// The most columns that a tile may have: a multiple of `kPanelWidth`, or 0 if the processor does
/// not suit the kernel, which must not be called then.
std::int64_t widest_tile();

/// `results[r][j] = alpha * (sum over k of row(r)[k] * right[k][j]) + beta * addends[r][j]`.
struct Tile {
  std::int64_t height = kTileRows;
  std::int64_t width = kPanelWidth;
  /// Each row is `runs` runs of `depth` elements, `row_step` apart. For each run in turn, this has
  /// `kTileRows` starts, of which the first `height` are used.
  const float* const* rows = nullptr;
  std::int64_t runs = 1;
  std::int64_t depth = 0;
  std::int64_t row_step = 1;
  /// Row `k` of panel `p` is at `panels + p * panel_stride + k * panel_step`. The last panel is
  /// read whole, whatever the width.
  const float* panels = nullptr;
  std::int64_t panel_stride = 0;
  std::int64_t panel_step = kPanelWidth;
  float alpha = 1;
  /// With 0, the addends are not read. They may be the results.
  float beta = 0;
  std::array<const float*, kTileRows> addends = {};
  std::array<float*, kTileRows> results = {};
};

using TileKernel = void (*)(const Tile& tile);

/// The kernel for tiles of this size.
TileKernel kernel_for_tile(std::int64_t height, std::int64_t width);

inline void multiply(const Tile& tile) { kernel_for_tile(tile.height, tile.width)(tile); }

}  // namespace plait::cpu
